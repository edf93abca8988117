import contextlib
import ctypes
import gc
import subprocess
import sys
from unittest import mock

import backplane
import numpy as np
import onnx_models as models
import pytest

torch = pytest.importorskip("torch")

has_gpu = torch.cuda.is_available()
gpu = pytest.mark.skipif(not has_gpu, reason="needs a GPU")
places = pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=gpu)])
BUSY_CYCLES = 200_000_000


@places
@pytest.mark.parametrize("element", ["float", "float16", "bfloat16", "int64", "bool"])
@pytest.mark.parametrize("rows", [0, 2])
def test_tensors_make_the_round_trip_where_they_are(place, element, rows):
    x = torch.arange(6, device=place).reshape(2, 3)[:rows].to(getattr(torch, element))
    session = backplane.Session(models.identity(element), place)
    (result,) = session.run(None, {"x": x})
    assert isinstance(result, np.ndarray) == (place == "cpu" and element != "bfloat16")
    assert result.shape == (rows, 3)
    torch.testing.assert_close(torch.from_dlpack(result), x, rtol=0, atol=0)
    torch.testing.assert_close(torch.from_dlpack(session.run(None, {"x": result})[0]), x)


@places
def test_views_and_tensors_that_need_a_gradient_are_taken(place):
    a = torch.rand(3, 5, device=place, requires_grad=True).T
    b = torch.rand(16, device=place)[1:].reshape(5, 3)
    (total,) = backplane.Session(models.sum_and_product(), place).run(["sum"], {"a": a, "b": b})
    assert torch.equal(torch.from_dlpack(total), a + b)


@places
def test_a_result_is_shared_and_outlives_a_shutdown(place):
    x = torch.ones(2, 3, device=place)
    with backplane.Runtime() as runtime:
        (result,) = backplane.Session(models.identity("float"), runtime.open(place)).run(
            None, {"x": x}
        )
        first, second = torch.from_dlpack(result), torch.from_dlpack(result)
    del result
    first += 1
    assert torch.equal(second, x + 1)


@gpu
def test_an_input_on_the_gpu_takes_no_memory_of_the_device():
    x = torch.ones(4096, 4096, device="cuda")
    graph = "g (float[n, m] x) => (float[1, 1] y) { y = ReduceMax(x) }"
    session = backplane.Session(models.build(graph), "cuda")
    assert torch.from_dlpack(session.run(None, {"x": x})[0]).item() == 1
    assert session.device.memory().peak < x.nbytes


@gpu
@pytest.mark.parametrize("on_side_stream", [False, True])
def test_a_run_waits_for_the_stream_that_writes_its_input(on_side_stream):
    session = backplane.Session(models.sum_and_product(), "cuda")
    x = torch.zeros(1000, 3, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream() if on_side_stream else None):
        for value in range(1, 5):
            torch.cuda._sleep(BUSY_CYCLES)
            x.fill_(value)
            (total,) = session.run(["sum"], {"a": x, "b": np.ones((1000, 3), np.float32)})
            assert torch.from_dlpack(total).unique().tolist() == [value + 1]


@gpu
@pytest.mark.parametrize("on_side_stream", [False, True])
def test_a_dropped_result_is_not_reused_while_pytorch_reads_it(on_side_stream):
    session = backplane.Session(models.sum_and_product(), "cuda")
    x = torch.ones(1000, 3, device="cuda")
    zeros = np.zeros((1000, 3), np.float32)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream() if on_side_stream else None):
        for _ in range(4):
            total = torch.from_dlpack(session.run(["sum"], {"a": x, "b": x})[0])
            torch.cuda._sleep(BUSY_CYCLES)
            copy = total.clone()
            del total
            session.run(["sum"], {"a": zeros, "b": zeros})
            assert torch.equal(copy, 2 * x)


@gpu
def test_a_cache_that_is_fed_back_shows_what_pytorch_writes_to_it():
    model = models.build(
        """g (int64[2, S] input_ids, float[2, P, 1] past_k, float[2, P, 1] past_v)
          => (float[2, 1, 1] logits, float[2, Q, 1] present_k, float[2, Q, 1] present_v) {
            floats = Cast<to = 1>(input_ids)  k = Unsqueeze(floats, two)  v = Neg(k)
            present_k = Concat<axis = 1>(past_k, k)  present_v = Concat<axis = 1>(past_v, v)
            logits = Identity(k)
        }""",
        two=np.array([2]),
    )
    with backplane.Runtime() as runtime:
        sessions = [backplane.Session(model, runtime.open("cuda")) for _ in range(2)]
        keys = values = np.zeros((2, 0, 1), np.float32)
        expected = torch.arange(40.0, device="cuda").reshape(2, 20, 1)
        for step in range(20):
            feed = {"input_ids": expected[:, step].long(), "past_k": keys, "past_v": values}
            logits, keys, values = sessions[step // 15].run(None, feed)
            assert torch.equal(torch.from_dlpack(logits), expected[:, step : step + 1])
            if step == 9:
                written = torch.from_dlpack(values)
                torch.cuda._sleep(BUSY_CYCLES)
                written.zero_()
    assert keys.data_ptr() % 256 == values.data_ptr() % 256 == 0
    assert torch.equal(torch.from_dlpack(keys), expected)
    del keys
    expected[:, :10] = 0
    assert torch.equal(torch.from_dlpack(values), -expected)


@contextlib.contextmanager
def capture_of_a_blocking_stream():
    driver = ctypes.CDLL("libcuda.so.1")
    stream, graph = ctypes.c_void_p(), ctypes.c_void_p()
    assert driver.cuStreamCreate(ctypes.byref(stream), 0) == 0
    assert driver.cuStreamBeginCapture_v2(stream, 0) == 0
    try:
        yield
    finally:
        assert driver.cuStreamEndCapture(stream, ctypes.byref(graph)) == 0
        driver.cuGraphDestroy(graph)
        driver.cuStreamDestroy_v2(stream)


@gpu
@pytest.mark.parametrize("on_side_stream", [False, True])
def test_runs_and_dropped_results_leave_a_capture_alone(on_side_stream):
    x = torch.zeros(1000, 3, device="cuda")
    session = backplane.Session(models.sum_and_product(), "cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream() if on_side_stream else None):
        dropped = torch.from_dlpack(session.run(["sum"], {"a": x, "b": x})[0])
        torch.cuda._sleep(BUSY_CYCLES)
        x.fill_(2)
        with capture_of_a_blocking_stream():
            del dropped
            (twice,) = session.run(["sum"], {"a": x, "b": x})
            (total,) = session.run(["sum"], {"a": twice, "b": x})
            del twice, session
        assert torch.from_dlpack(total).unique().tolist() == [6]


@gpu
@pytest.mark.parametrize("library", ["cupy", "jax.numpy"])
def test_arrays_of_other_libraries_leave_a_capture_alone(library, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    arrays = pytest.importorskip(library)
    x = arrays.ones((1000, 3), arrays.float32)
    session = backplane.Session(models.sum_and_product(), "cuda")
    assert x.sum() == 3000
    with capture_of_a_blocking_stream():
        (total,) = session.run(["sum"], {"a": x, "b": x})
    assert arrays.from_dlpack(total).sum() == 6000


@gpu
def test_a_result_keeps_the_cupy_stream_that_it_must_wait_for():
    cupy = pytest.importorskip("cupy")
    session = backplane.Session(models.identity("float"), "cuda")
    with cupy.cuda.Stream(non_blocking=True):
        y = cupy.from_dlpack(session.run(None, {"x": cupy.ones((2, 3), "float32")})[0])
    gc.collect()
    assert y.sum() == 6
    del y
    assert session.run(None, {"x": np.ones((2, 3), np.float32)})[0].sum() == 6


@gpu
def test_a_stream_that_is_being_captured_refuses_a_run_and_postpones_a_drop():
    session = backplane.Session(models.identity("float"), "cuda")
    x = torch.ones(1024, 1024, device="cuda")
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        dropped = torch.from_dlpack(session.run(None, {"x": x})[0])
    with torch.cuda.graph(graph, stream=stream):
        x += 1
        del dropped
        with pytest.raises(backplane.Error, match="being captured"):
            session.run(None, {"x": x})
    graph.replay()
    assert torch.from_dlpack(session.run(None, {"x": x})[0]).unique().tolist() == [2]
    torch.cuda.synchronize()
    session.trim()
    assert session.device.memory().buffers < x.nbytes


def test_a_tensor_is_exported_with_the_stream_of_its_own_gpu():
    tensor = mock.Mock(is_cuda=True, requires_grad=False, is_neg=bool, get_device=lambda: 1)
    tensor.__dlpack__ = None
    tensor.contiguous.return_value = tensor
    with (
        mock.patch("torch.cuda.current_stream", lambda gpu: mock.Mock(cuda_stream=100 + gpu)),
        mock.patch("torch.to_dlpack", lambda exported: [exported]),
    ):
        assert backplane._arrays.dense(tensor, None) == ([tensor], 101)


@gpu
@pytest.mark.parametrize("torch_first", [False, True])
def test_pytorch_keeps_its_own_cudnn_whichever_comes_first(torch_first):
    ours = "import backplane; assert backplane.open_device('cuda').id == 'cuda:0'"
    theirs = (
        f"import torch; assert torch.backends.cudnn.version() == {torch.backends.cudnn.version()};"
        "torch.nn.Conv2d(8, 8, 3).cuda()(torch.ones(1, 8, 9, 9, device='cuda')).sum().item()"
    )
    lines = [theirs, ours] if torch_first else [ours, theirs]
    subprocess.run([sys.executable, "-c", "\n".join(lines)], check=True)


@gpu
def test_a_cpu_session_refuses_a_tensor_on_the_gpu():
    session = backplane.Session(models.identity("float"), "cpu")
    with pytest.raises(backplane.InvalidArgumentError, match="'x' is on GPU 0"):
        session.run(None, {"x": torch.ones(1, 1, device="cuda")})


@places
def test_training_follows_pytorch(place):
    torch.manual_seed(0)
    layer = torch.nn.Linear(4, 3)
    model = models.linear(layer.weight.detach().numpy().T, layer.bias.detach().numpy())
    trainer = backplane.Trainer(model, backplane.AdamW(0.1, betas=(0, 0.9)), place)
    optimizer = torch.optim.AdamW(layer.parameters(), 0.1, betas=(0.0, 0.9))
    for _ in range(5):
        x, labels = torch.randn(8, 4), torch.randint(3, (8,))
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(layer(x), labels)
        loss.backward()
        optimizer.step()
        assert trainer.step(x.to(place), labels.to(place)) == pytest.approx(loss.item(), rel=1e-4)
