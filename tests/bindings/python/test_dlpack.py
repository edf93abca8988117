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
def test_a_dropped_result_is_not_reused_while_pytorch_reads_it():
    session = backplane.Session(models.sum_and_product(), "cuda")
    x = torch.ones(1000, 3, device="cuda")
    zeros = np.zeros((1000, 3), np.float32)
    for _ in range(4):
        total = torch.from_dlpack(session.run(["sum"], {"a": x, "b": x})[0])
        torch.cuda._sleep(BUSY_CYCLES)
        copy = total.clone()
        del total
        session.run(["sum"], {"a": zeros, "b": zeros})
        assert torch.equal(copy, 2 * x)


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
