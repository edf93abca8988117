import gc
import json
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import backplane
import numpy as np
import onnx
import onnx_models as models
import pytest
from numpy.testing import assert_allclose, assert_array_equal

A = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module")
def session():
    return backplane.Session(models.sum_and_product())


@pytest.mark.parametrize("device", backplane.devices(), ids=lambda device: device.id)
def test_each_device_classifies_the_demos_pictures(device):
    images, labels = models.pictures()
    session = backplane.Session(models.CLASSIFIER, device, fallback=False)
    (scores,) = session.run(None, {"image": images})
    assert session.device.info == device
    assert (scores.argmax(1) == labels).mean() > 0.85
    assert {step.device for step in session.explain({"image": images})} == {device.id}


def test_onnx_runtimes_calls_give_onnx_runtimes_answers():
    ort = pytest.importorskip("onnxruntime")
    theirs = ort.InferenceSession(models.CLASSIFIER, providers=["CPUExecutionProvider"])
    ours = backplane.Session(models.CLASSIFIER)
    for ports in ("get_inputs", "get_outputs"):
        expected, found = (getattr(session, ports)()[0] for session in (theirs, ours))
        assert (found.name, found.type, found.shape) == (
            expected.name,
            expected.type,
            expected.shape,
        )
    options = ort.RunOptions()
    call = {"output_names": ["scores"], "input_feed": {"image": models.pictures()[0][:3]}}
    assert_allclose(ours.run(**call, run_options=options)[0], theirs.run(**call)[0], atol=1e-4)
    options.terminate = True
    with pytest.raises(backplane.CancelledError):
        ours.run(**call, run_options=options)


def test_outputs_come_in_the_order_asked_for(session):
    product, total = session.run(["product", "sum"], {"b": A, "a": A + 1})
    assert_array_equal(product, A * (A + 1))
    assert_array_equal(total, 2 * A + 1)
    assert len(session.run([], {"a": A, "b": A})) == 2


@pytest.mark.parametrize(
    "dtype", ["float32", "float64", "float16", "int8", "uint8", "int32", "int64", "bool"]
)
@pytest.mark.parametrize("rows", [0, 2])
def test_each_element_type_makes_the_round_trip(dtype, rows):
    element = {"float32": "float", "float64": "double"}.get(dtype, dtype)
    x = A[:rows].astype(dtype)
    (y,) = backplane.Session(models.identity(element)).run(None, {"x": x})
    assert_array_equal(y, x, strict=True)
    assert y.flags.writeable
    assert not np.shares_memory(x, y)


@pytest.mark.parametrize(
    "value",
    [
        np.asfortranarray(A),
        A[::-1, ::-1].copy()[::-1, ::-1],
        A.astype(">f4"),
        np.frombuffer(A.tobytes(), np.float32).reshape(2, 3),
        np.frombuffer(b"." + A.tobytes(), np.float32, offset=1).reshape(2, 3),
        [[0, 1, 2], [3, 4, 5]],
    ],
    ids=["fortran", "reversed", "big-endian", "read-only", "unaligned", "list"],
)
def test_an_inputs_layout_does_not_matter(session, value):
    assert_array_equal(session.run(["sum"], {"a": value, "b": A})[0], 2 * A)


@pytest.mark.parametrize("value", [1.5, np.float32(1.5), np.array(1.5, np.float32)])
def test_a_scalar_stays_a_scalar(value):
    session = backplane.Session(models.build("g (float x) => (float y) { y = Neg(x) }"))
    assert_array_equal(session.run(None, {"x": value})[0], np.float32(-1.5), strict=True)


@pytest.mark.parametrize(
    ("dtype", "value"), [("uint8", 1.5), ("uint8", 300), ("float16", 1e6), ("float32", 1e39)]
)
def test_a_list_is_never_cut_to_fit_an_input(dtype, value):
    model = models.identity("float" if dtype == "float32" else dtype)
    with pytest.raises(ValueError, match=dtype):
        backplane.Session(model).run(None, {"x": [[value]]})


@pytest.mark.parametrize(
    ("outputs", "feed", "message"),
    [
        (None, {"a": A}, "'b'"),
        (None, {"a": A, "b": A, "c": A}, "'c'"),
        (None, {"a": A, "b": A.astype(np.float64)}, "float64"),
        (None, {"a": A, "b": A.astype(np.complex64)}, "'b' has an element type"),
        (None, {"a": A, "b": A.T}, r"\[3, 2\]"),
        (None, {"a": A, "b": "text"}, "'b' is not"),
        (None, {"a": A, "b": None}, "'b' is not"),
        (None, {"": A, "b": A}, "no input ''"),
        (None, {0: A, 1: A}, "no input 0"),
        (None, [A, A], "must be a dict"),
        (["quotient"], {"a": A, "b": A}, "quotient"),
        ("sum", {"a": A, "b": A}, "must be a list"),
    ],
)
def test_a_wrong_argument_is_named(session, outputs, feed, message):
    with pytest.raises(backplane.InvalidArgumentError, match=message):
        session.run(outputs, feed)


def test_each_kind_of_failure_has_its_exception(tmp_path):
    with pytest.raises(backplane.BadFileError, match="absent"):
        backplane.Session(tmp_path / "absent\udcff.onnx")
    with pytest.raises(backplane.BadFileError):
        backplane.Session(models.CLASSIFIER.read_bytes()[:1000])
    with pytest.raises(backplane.UnsupportedError, match="StringNormalizer"):
        backplane.Session(
            models.build("g (string[2] x) => (string[n] y) { y = StringNormalizer(x) }")
        )
    with pytest.raises(backplane.NoDeviceError, match="abacus"):
        backplane.Session(models.CLASSIFIER, "abacus")
    with pytest.raises(ValueError, match="choose one of f32"):
        backplane.Session(models.CLASSIFIER, precision="fp16")
    with pytest.raises(ValueError, match="threads is -1"):
        backplane.Runtime(threads=-1)
    small = backplane.open_device("cpu", memory_limit=1 << 20)
    with pytest.raises(backplane.OutOfMemoryError):
        backplane.Session(models.power(3), small).run(None, {"x0": np.eye(1024, dtype=np.float32)})


def test_results_outlive_their_session_and_runtime():
    with backplane.Runtime(threads=1) as runtime:
        session = backplane.Session(models.sum_and_product(), runtime.open("cpu"))
        row = session.run(["sum"], {"a": A, "b": A})[0][1]
    with pytest.raises(backplane.ShutDownError):
        session.run(None, {"a": A, "b": A})
    del session, runtime
    gc.collect()
    assert_array_equal(row, 2 * A[1])


def test_threads_share_a_session(session):
    def agrees(seed):
        a = np.full((1 + seed % 5, 3), seed, np.float32)
        return np.array_equal(session.run(["product"], {"a": a, "b": a})[0], a * a)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, range(400)))


def test_another_thread_runs_meanwhile_and_can_cancel():
    session = backplane.Session(models.power(2000), "cpu_generic")
    over = threading.Event()

    def cancel():
        while not over.is_set():
            time.sleep(0.05)
            session.cancel()

    threading.Thread(target=cancel, daemon=True).start()
    with pytest.raises(backplane.CancelledError):
        session.run(None, {"x0": np.eye(1024, dtype=np.float32)})
    over.set()


def test_the_doctor_agrees_with_the_command_and_the_list():
    command = [sys.executable, "-m", "backplane", "doctor", "--json"]
    printed = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    report = backplane.doctor()
    assert report["selected"] == printed["selected"] == backplane.devices()[0].id
    assert [p["name"] for p in report["plugins"]] == [p["name"] for p in printed["plugins"]]


def test_bench_times_a_model_and_passes_on_failures():
    inputs = {"image": models.pictures()[0][:2]}
    (result,) = backplane.bench(models.CLASSIFIER, inputs=inputs, device="cpu_generic")
    assert result["device"] == "cpu_generic:0"
    assert result["median_ms"] > 0
    with pytest.raises(backplane.Error, match="picture"):
        backplane.bench(models.CLASSIFIER, shapes={"picture": (1, 1, 28, 28)})


def test_an_input_with_a_default_may_be_given_or_left_out():
    graph = "g (float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }"
    session = backplane.Session(models.build(graph, w=np.float32([1, 2])))
    assert [port.name for port in session.get_inputs()] == ["x"]
    assert [port.name for port in session.get_overridable_initializers()] == ["w"]
    assert_array_equal(session.run(None, {"x": [0, 0], "w": [5, 6]})[0], [5, 6])
    assert_array_equal(session.run(None, {"x": [0, 0]})[0], [1, 2])


def test_a_prepared_shape_needs_no_plan_at_its_first_run():
    shapes = []
    note = backplane.Operator("my", "Note", build=lambda x: shapes.append(x.shape) or x + 1)
    text = '<ir_version: 9, opset_import: ["" : 18, "my" : 1]> g (float[n] x) => (float[n] y) '
    model = onnx.parser.parse_model(text + "{ y = my.Note(x) }").SerializeToString()
    session = backplane.Session(model, threads=1, operators=[note])
    session.prepare({"x": (5,)})
    session.prepare({"x": np.zeros(7, np.float32)})
    assert shapes[-2:] == [(5,), (7,)]
    shapes.clear()
    assert session.run(None, {"x": np.ones(5, np.float32)})[0].tolist() == [2] * 5
    assert not shapes


def test_bfloat16_arrays_go_in_and_come_out():
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    session = backplane.Session(models.identity("bfloat16"))
    x = (np.arange(6).reshape(2, 3) * 1e30).astype(bfloat16).T
    (y,) = session.run(None, {"x": x})
    assert y.dtype == bfloat16 and (y == x).all()
    (tensor,) = session.run(None, {"x": [[1.5, 2]]})
    assert isinstance(tensor, backplane.Tensor)
    assert np.asarray(tensor).dtype == bfloat16
    assert np.asarray(tensor, np.float32).tolist() == [[1.5, 2]]


def test_metadata_is_read_and_written(tmp_path):
    model = backplane.Model(models.CLASSIFIER)
    model.with_metadata({"a": "old", "b": "é\n"}).with_metadata({"a": "new"}).save(tmp_path / "m")
    assert "a" not in model.metadata
    expected = {**model.metadata, "a": "new", "b": "é\n"}
    assert backplane.Session(tmp_path / "m").metadata == expected
    written = onnx.load(tmp_path / "m", format="protobuf")
    assert {entry.key: entry.value for entry in written.metadata_props} == expected
    assert model.properties["producer"] == written.producer_name != ""


def test_a_product_with_a_one_hot_matrix_gives_zeros_where_no_class_matches():
    graph = """g (int32[n, 1] x) => (float[n, 2] y) {
        matches = Equal(x, classes)
        one_hot = Cast<to = 1>(matches)
        y = MatMul(one_hot, table)
    }"""
    table = np.arange(1, 7, dtype=np.float32).reshape(3, 2)
    session = backplane.Session(models.build(graph, classes=np.int32([0, 1, 2]), table=table))
    (y,) = session.run(None, {"x": [[2], [-1], [0], [3]]})
    assert y.tolist() == [[5, 6], [0, 0], [1, 2], [0, 0]]
