"""The gradients' one buffer, and the examples that reduce it."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import backplane
import numpy as np
import onnx_models as models
import pytest
from numpy.testing import assert_allclose, assert_array_equal

EXAMPLES = Path(__file__).parents[3] / "examples" / "distributed"
X = np.random.default_rng(0).standard_normal((8, 4), np.float32)
LABELS = X[:, :3].argmax(1)


def make(device="cpu"):
    model = models.linear(np.zeros((4, 3), np.float32), np.zeros(3, np.float32))
    return backplane.Trainer(model, backplane.SGD(1), device)


def test_the_buffer_is_the_gradients_themselves():
    trainer = make()
    with pytest.raises(backplane.InvalidArgumentError, match="call backward first"):
        trainer.gradient_buffer()
    trainer.backward(X, LABELS)
    gradients = trainer.gradients()
    buffer = np.asarray(trainer.gradient_buffer())
    assert_array_equal(buffer[:12], gradients["weight"].ravel())
    assert_array_equal(buffer[64:67], gradients["bias"])
    assert np.count_nonzero(buffer) == 15
    buffer *= 8
    trainer.scale_gradients(0.25)
    trainer.update()
    assert_array_equal(trainer.weights()["weight"], -2 * gradients["weight"])
    del trainer
    assert_array_equal(buffer[64:67], 2 * gradients["bias"])


def test_a_nan_from_another_rank_changes_nothing():
    trainer = make()
    trainer.backward(X, LABELS)
    np.asarray(trainer.gradient_buffer())[65] = np.nan
    with pytest.raises(backplane.Error, match="NaN"):
        trainer.update()
    assert trainer.steps == 0 and not trainer.weights()["weight"].any()


def test_an_update_waits_for_the_stream_that_changes_the_buffer():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    trainer = make("cuda")
    trainer.backward(X, LABELS)
    with torch.cuda.stream(torch.cuda.Stream()):
        buffer = torch.from_dlpack(trainer.gradient_buffer())
        buffer.fill_(0)
        torch.cuda._sleep(200_000_000)
        buffer.fill_(3)
        trainer.update()
    assert buffer.is_cuda
    assert_array_equal(trainer.weights()["bias"], [-3, -3, -3])


@pytest.fixture
def expect_one_process(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    import problem

    def expect(checkpoint):
        alone, together = problem.make_trainer("cpu"), problem.make_trainer("cpu")
        losses = [alone.step(*problem.load(step, 0, 1)) for step in range(problem.STEPS)]
        assert losses[-1] < losses[0] / 10
        together.load(checkpoint)
        for name, weight in alone.weights().items():
            assert_allclose(together.weights()[name], weight, atol=1e-5)

    return expect


def test_two_ranks_of_mpi_learn_what_one_process_does(tmp_path, expect_one_process):
    pytest.importorskip("mpi4py")
    if not shutil.which("mpirun"):
        pytest.skip("needs MPI")
    launch = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2", sys.executable]
    script = ["-m", "mpi4py", EXAMPLES / "with_mpi.py", tmp_path / "end"]
    subprocess.run([*launch, *script], check=True, timeout=300)
    expect_one_process(tmp_path / "end")


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
def test_torch_distributed_learns_what_one_process_does(backend, tmp_path, expect_one_process):
    torch = pytest.importorskip("torch")
    ranks = 2 if backend == "gloo" else min(torch.cuda.device_count(), 2)
    if ranks == 0:
        pytest.skip("needs a GPU")
    with socket.create_server(("127.0.0.1", 0)) as vacant:
        port = vacant.getsockname()[1]
    # What torchrun would set, without the time that it takes to start.
    shared = {**os.environ, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    shared |= {"WORLD_SIZE": str(ranks), "LOCAL_WORLD_SIZE": str(ranks)}
    shared |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
    if backend == "gloo":
        shared["CUDA_VISIBLE_DEVICES"] = ""
    processes = [
        subprocess.Popen(
            [sys.executable, EXAMPLES / "with_torch.py", tmp_path / "end"],
            env={**shared, "RANK": str(rank), "LOCAL_RANK": str(rank)},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in range(ranks)
    ]
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * ranks
    assert backend in outputs[0]
    expect_one_process(tmp_path / "end")
