import backplane
import numpy as np
import onnx_models as models
import pytest
from numpy.testing import assert_allclose, assert_array_equal

RANDOM = np.random.default_rng(0)
WEIGHT = RANDOM.standard_normal((4, 3), np.float32)
X = RANDOM.standard_normal((64, 4), np.float32)
LABELS = X[:, :3].argmax(1)
MODEL = models.linear(WEIGHT, np.zeros(3, np.float32))


@pytest.mark.parametrize(
    "optimizer", [backplane.SGD(0.5, momentum=0.9), backplane.AdamW(0.1), backplane.Adadelta(20)]
)
def test_each_optimizer_learns_and_the_result_runs(optimizer, tmp_path):
    trainer = backplane.Trainer(MODEL, optimizer)
    assert trainer.evaluate(X, LABELS).accuracy == ((X @ WEIGHT).argmax(1) == LABELS).mean() < 0.7
    for _ in range(100):
        trainer.step(X, LABELS)
    assert trainer.steps == 100
    assert trainer.evaluate(X, LABELS.tolist()).accuracy > 0.9
    trainer.export_onnx(tmp_path / "trained.onnx")
    weights = trainer.weights()
    for model in (trainer, tmp_path / "trained.onnx"):
        (y,) = backplane.Session(model).run(None, {"x": X})
        assert_allclose(y, X @ weights["weight"] + weights["bias"], atol=1e-4)


def test_gradients_can_be_read_and_replaced_and_frozen_weights_have_none():
    trainer = backplane.Trainer(MODEL, backplane.SGD(1), loss="mean_squared_error", frozen="b*")
    y = X @ WEIGHT
    assert trainer.backward(X, np.zeros_like(y)) == pytest.approx((y**2).mean(), rel=1e-5)
    gradients = trainer.gradients()
    assert list(gradients) == ["weight"]
    assert_allclose(gradients["weight"], 2 * X.T @ y / y.size, atol=1e-5)
    trainer.set_gradients({"weight": np.ones((4, 3))})
    trainer.rate = 0.25
    trainer.update()
    assert_array_equal(trainer.weights()["weight"], WEIGHT - 0.25)


def test_a_rate_of_zero_is_zero():
    trainer = backplane.Trainer(MODEL, backplane.SGD(0))
    trainer.step(X, LABELS)
    assert_array_equal(trainer.weights()["weight"], WEIGHT)


def test_a_checkpoint_resumes_exactly(tmp_path):
    first, second = (backplane.Trainer(MODEL, backplane.AdamW(), "cpu") for _ in range(2))
    first.step(X, LABELS)
    first.save(tmp_path / "checkpoint", note="época 1")
    assert second.load(tmp_path / "checkpoint") == "época 1"
    assert [first.step(X, LABELS) for _ in range(3)] == [second.step(X, LABELS) for _ in range(3)]


@pytest.mark.parametrize("wrong", [{"weight": WEIGHT.T}, {"wieght": WEIGHT}])
def test_a_weight_that_does_not_fit_changes_nothing(wrong):
    trainer = backplane.Trainer(MODEL, backplane.SGD())
    with pytest.raises(backplane.InvalidArgumentError, match=next(iter(wrong))):
        trainer.set_weights({"bias": np.ones(3), **wrong})
    assert not trainer.weights()["bias"].any()
