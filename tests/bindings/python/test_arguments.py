"""A wrong argument is told by its name, in Backplane's own words."""

import backplane
import numpy as np
import onnx_models as models
import pytest
from backplane import SGD, Session, Trainer, layers

MODEL = models.linear(np.ones((4, 3), np.float32), np.ones(3, np.float32))
X = np.ones((2, 4), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Session(None), "model is a NoneType"),
        (lambda: Session(MODEL, 0), "device is 0"),
        (lambda: Session(MODEL, ["CPUExecutionProvider"]), "device is"),
        (lambda: Session(MODEL, threads="2"), "threads is '2'"),
        (lambda: Session(MODEL, backplane.open_device(), threads=2), r"Runtime\(threads"),
        (lambda: Session(MODEL, precision=16), "precision is 16"),
        (lambda: Session(MODEL, operators=[len]), "operators is"),
        (lambda: Session(MODEL).run([0], {"x": X}), r"output_names is \[0\]"),
        (lambda: Session(MODEL).run({"x": X}, None), r"run\(None, inputs\)"),
        (lambda: Session(MODEL).run(["y\ud800"], {"x": X}), "output's name"),
        (lambda: Session(MODEL).run(None, {"x": [[1], [1, 2]]}), "rows of one length"),
        (lambda: Session(MODEL).run(None, {"x": "text"}), "input 'x' is not"),
        (lambda: Session(MODEL).prepare({"x": ("n", 4)}), "shape of 'x' is 'n'"),
        (lambda: Session(MODEL).prepare({"x": (2, 5)}), r"expected float32\[n, 4\]"),
        (lambda: Trainer(MODEL, SGD("fast")), "setting of SGD is 'fast'"),
        (lambda: Trainer(MODEL, SGD(), frozen=[1]), r"frozen is \[1\]"),
        (lambda: Trainer(MODEL, SGD(), output=1), "output is 1"),
        (lambda: Trainer(MODEL, SGD(), seed=None), "seed is None"),
        (lambda: Trainer(layers.linear(2), SGD()), "example is None"),
        (lambda: Trainer(MODEL, SGD()).save(None), "path is None"),
        (lambda: Trainer(MODEL, SGD()).save("unwritten", note={}), "note is {}"),
        (lambda: Trainer(MODEL, SGD()).set_weights([X]), "a dict of arrays"),
        (lambda: setattr(Trainer(MODEL, SGD()), "rate", "1"), "rate is '1'"),
        (lambda: layers.linear(2.5), "features is 2.5"),
        (lambda: layers.sequential([layers.relu]), "an argument of its own"),
        (lambda: backplane.Model(MODEL).with_metadata({"labels": ["a"]}), "entry 'labels'"),
        (lambda: backplane.devices(0), "request is 0"),
        (lambda: backplane.open_device(deadline="1"), "deadline is '1'"),
        (lambda: backplane.Runtime(3), "plugin path is 3"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(backplane.InvalidArgumentError, match=message):
        call()


def test_inputs_that_disagree_on_a_named_axis_are_told_by_that_name():
    session = Session(models.sum_and_product())
    feed = {"a": np.ones((2, 3), np.float32), "b": np.ones((5, 3), np.float32)}
    message = "^the inputs disagree on the axis 'n': it is 2 in 'a', but 5 in 'b'"
    for call in (lambda given: session.run(None, given), session.explain, session.prepare):
        with pytest.raises(backplane.InvalidArgumentError, match=message):
            call(feed)
    # Exporters give unrelated axes one name, so what can run does.
    assert session.run(None, {**feed, "a": feed["a"][:1]})[0].shape == (5, 3)
