"""Layers, new heads, and the options of the loss and the update."""

import backplane
import numpy as np
import onnx
import onnx_models as models
import pytest
from backplane import InvalidArgumentError, layers
from numpy.testing import assert_allclose, assert_array_equal

RANDOM = np.random.default_rng(0)
WEIGHT = RANDOM.standard_normal((4, 3), np.float32)
X = RANDOM.standard_normal((16, 4), np.float32)
LABELS = X[:, :3].argmax(1)
LINEAR = models.linear(WEIGHT, np.zeros(3, np.float32))


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_layers_have_pytorchs_weights_and_gradients(torch):
    network = layers.sequential(
        layers.convolution(4, 3, padding=1, groups=2),
        layers.batch_norm(),
        layers.relu,
        layers.max_pool(2),
        layers.average_pool(2, stride=1),
        layers.flatten,
        layers.layer_norm(),
        layers.linear(5),
        layers.gelu,
        layers.linear(3, bias=False),
        layers.log_probabilities,
    )
    nn = torch.nn
    peer = nn.Sequential(
        *(nn.Conv2d(2, 4, 3, padding=1, groups=2), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.AvgPool2d(2, 1), nn.Flatten(), nn.LayerNorm(36), nn.Linear(36, 5), nn.GELU()),
        nn.Linear(5, 3, bias=False),
    )
    x = RANDOM.standard_normal((16, 2, 8, 8), np.float32)
    trainer = backplane.Trainer(network, backplane.SGD(), example=x)
    peer.load_state_dict({name: torch.tensor(w) for name, w in trainer.weights().items()})
    loss = nn.functional.cross_entropy(peer(torch.tensor(x)), torch.tensor(LABELS))
    loss.backward()
    assert trainer.backward(x, LABELS) == pytest.approx(loss.item(), rel=1e-5)
    for name, weight in peer.named_parameters():
        assert_allclose(trainer.gradients()[name], weight.grad, atol=1e-5)


def test_a_function_of_two_inputs_with_a_weight_of_its_own_learns_and_exports():
    def network(at, tokens, bias):
        x = layers.embedding(10, 8)(at / "embed", tokens)
        x = x + at.weight("gain", [8], "constant", 0.5) * layers.self_attention(2)(at / "mix", x)
        return layers.linear(2)(at / "out", layers.dropout(0.1)(at, x[:, 0] + x.mean(1) / 2)) + bias

    tokens, bias = RANDOM.integers(10, size=(32, 5)), np.zeros((32, 2), np.float32)
    labels = tokens[:, 0] % 2
    trainer = backplane.Trainer(network, backplane.AdamW(0.05), example=(tokens, bias))
    for _ in range(60):
        trainer.step({"input_1": bias, "input_0": tokens, "labels": labels})
    assert {"embed.weight", "gain", "mix.qkv.weight"} < set(trainer.weights())
    (y,) = backplane.Session(trainer).run(None, {"input_0": tokens[:7], "input_1": bias[:7]})
    assert_array_equal(y.argmax(1), labels[:7])


def test_what_a_layer_raises_is_the_cause():
    with pytest.raises(backplane.Error, match="the network raised KeyError") as caught:
        backplane.Trainer(lambda x: {}["absent"], backplane.SGD(), example=X)
    assert isinstance(caught.value.__cause__, KeyError)


def pretrained(opset, ir_version=9):
    """Its features are a sequence of any length, and `unused` feeds only its last layer."""
    graph = """g (float[n, t, 4] x, float[n, t, 3] unused) => (float[n, t, 3] y) {
        hidden = MatMul(x, first)
        features = Tanh(hidden)
        scores = MatMul(features, last)
        y = Add(scores, unused)
    }"""
    first, last = np.random.default_rng(1).standard_normal((2, 6, 6), np.float32)
    model = onnx.load_from_string(models.build(graph, first=first[:4], last=last[:, :3]))
    model.opset_import[0].version, model.ir_version = opset, ir_version
    for weight in model.graph.initializer if ir_version < 4 else ():
        model.graph.input.append(onnx.helper.make_tensor_value_info(weight.name, 1, weight.dims))
    return backplane.Model(model.SerializeToString()), first[:4]


def test_a_cut_keeps_only_what_leads_to_the_tensor():
    model, first = pretrained(18)
    x = RANDOM.standard_normal((2, 5, 4), np.float32)
    for trunk, expected in ((model.cut(), np.tanh(x @ first)), (model.cut("hidden"), x @ first)):
        assert [port.name for port in trunk.inputs] == ["x"]
        assert trunk.outputs[0].shape == [None, None, 6]
        assert_allclose(backplane.Session(trunk).run(None, {"x": x})[0], expected, atol=1e-5)
    with pytest.raises(InvalidArgumentError, match=r"no tensor 'hiden'.*--nodes"):
        model.cut("hiden")


@pytest.mark.parametrize(("opset", "ir_version"), [(9, 3), (11, 6), (13, 7), (17, 8), (21, 10)])
def test_a_new_head_trains_and_is_valid_onnx_at_the_models_opset(opset, ir_version, tmp_path):
    model, first = pretrained(opset, ir_version)
    head = layers.sequential(
        lambda at, x: x.mean(1) * at.weight("gain", [1], "constant", 1),
        *(layers.layer_norm(), layers.linear(8), layers.gelu, layers.dropout(0.1)),
        *(layers.linear(2), layers.log_probabilities),
    )
    tuned = model.replace_head(head, at="features")
    trainer = backplane.Trainer(tuned, backplane.AdamW(0.05), frozen=["*", "!head.*"])
    x = RANDOM.standard_normal((32, 5, 4), np.float32)
    labels = (np.tanh(x @ first).mean(1)[:, 0] > 0).astype(np.int64)
    for _ in range(80):
        trainer.step({"x": x}, labels)
    assert trainer.evaluate(x, labels).accuracy > 0.9
    assert_array_equal(trainer.weights()["first"], first)
    assert "last" not in trainer.weights() and trainer.weights()["head.0.gain"] != 1

    trainer.model().with_metadata({"labels": '["no", "yes"]'}).save(tmp_path / "tuned.onnx")
    onnx.checker.check_model(tmp_path / "tuned.onnx", full_check=True)
    peer = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "tuned.onnx")
    assert peer.get_modelmeta().custom_metadata_map == {"labels": '["no", "yes"]'}
    longer = {"x": RANDOM.standard_normal((3, 9, 4), np.float32)}
    (own,) = backplane.Session(trainer).run(None, longer)
    assert_allclose(own, peer.run(None, longer)[0], atol=1e-4)


def test_a_head_that_needs_a_free_extent_is_refused():
    with pytest.raises(InvalidArgumentError, match="not fixed; start it with a mean"):
        pretrained(18)[0].replace_head(layers.sequential(layers.flatten, layers.linear(2)))


@pytest.mark.parametrize("weights", [None, [0.2, 0.0, 3.0]])
@pytest.mark.parametrize("is_soft", [False, True])
def test_soft_labels_and_class_weights_count_as_in_pytorch(is_soft, weights, torch):
    target = RANDOM.dirichlet([1, 1, 1], 16).astype(np.float32) if is_soft else LABELS.copy()
    if not is_soft:
        target[3] = -100
    weight = torch.tensor(WEIGHT, requires_grad=True)
    loss = torch.nn.functional.cross_entropy(
        torch.tensor(X) @ weight, torch.tensor(target), weights and torch.tensor(weights)
    )
    loss.backward()
    trainer = backplane.Trainer(LINEAR, backplane.SGD(), class_weights=weights)
    assert trainer.backward(X, target) == pytest.approx(loss.item(), rel=1e-5)
    assert_allclose(trainer.gradients()["weight"], weight.grad, atol=1e-6)
    if is_soft:
        assert (
            trainer.evaluate(X, target).accuracy
            == ((X @ WEIGHT).argmax(1) == target.argmax(1)).mean()
        )


@pytest.mark.parametrize("limit", [0.1, 100])
def test_clipping_limits_the_joint_norm(limit):
    trainer = backplane.Trainer(LINEAR, backplane.SGD(1), max_gradient_norm=limit)
    trainer.backward(X, LABELS)
    gradients = trainer.gradients()
    norm = np.sqrt(sum((gradient**2).sum() for gradient in gradients.values()))
    assert 0.1 < norm < 100
    trainer.step(X, LABELS)
    expected = WEIGHT - gradients["weight"] * min(limit / norm, 1)
    assert_allclose(trainer.weights()["weight"], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "batch", "message"),
    [
        ({}, ({"y": X}, LABELS), r"has 'y'; it takes the inputs \['x'\]"),
        ({}, ({"labels": LABELS},), "lacks 'x'"),
        ({}, (X, X[:, :3]), "holds probabilities, from 0 to 1"),
        ({"class_weights": [1, 2]}, (X, LABELS), "2 class weights, but the network has 3"),
        ({"class_weights": [1, -2, 1]}, (), "not negative"),
        ({"class_weights": [1], "loss": "output"}, (), "only the cross-entropy"),
        ({"max_gradient_norm": 0}, (), "max_gradient_norm is 0, but must be above 0"),
    ],
)
def test_what_does_not_fit_is_named(options, batch, message):
    with pytest.raises(InvalidArgumentError, match=message):
        backplane.Trainer(LINEAR, backplane.SGD(), **options).step(*batch)


def make_half(factor):
    """It computes in float16 on any device, and its gradients are in proportion to the factor."""
    graph = f"""g (float[n, 4] x) => (float[n, 3] y) {{
        half = Cast<to = 10>(x)
        product = MatMul(half, weight)
        wide = Cast<to = 1>(product)
        factor = Constant<value_float = {factor:.1e}>()
        y = Mul(wide, factor)
    }}"""
    model = models.build(graph, weight=WEIGHT.astype(np.float16))
    return backplane.Trainer(model, backplane.SGD(1e-3), loss="output")


@pytest.mark.parametrize("factor", [1e-9, 1, 1e6])
def test_gradients_neither_vanish_nor_overflow_in_float16(factor):
    trainer = make_half(factor)
    trainer.backward(X)
    expected = np.repeat(X.astype(np.float16).mean(0, np.float32)[:, None], 3, 1) * factor / 3
    assert_allclose(trainer.gradients()["weight"], expected, atol=2e-3 * np.abs(expected).max())


def test_a_checkpoint_keeps_the_loss_scale(tmp_path):
    first, second = make_half(1), make_half(1)
    first.step(X)
    assert first.steps == 1 and 1 < first.loss_scale < second.loss_scale
    first.save(tmp_path / "checkpoint")
    second.load(tmp_path / "checkpoint")
    assert second.loss_scale == first.loss_scale


@pytest.mark.parametrize("factor", [1e-6, 1, 1e3])
def test_a_precision_of_f16_keeps_the_gradients(factor):
    inner = layers.sequential(layers.linear(64), layers.gelu, layers.linear(64))
    x = RANDOM.standard_normal((64, 64), np.float32)

    def gradient_in(precision):
        options = {"example": x, "loss": "output", "precision": precision}
        trainer = backplane.Trainer(lambda at, x: inner(at, x) * factor, backplane.SGD(), **options)
        trainer.backward(x)
        assert (trainer.loss_scale != 1) == (precision == "f16")
        return trainer.gradients()["0.weight"]

    exact = gradient_in("f32")
    assert_allclose(gradient_in("f16"), exact, atol=5e-3 * np.abs(exact).max())
