"""`backplane train` on folders of pictures and on arrays, and `backplane inspect`."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from PIL import Image

PROGRAM = Path(os.environ.get("BACKPLANE_BUILD", "build")).resolve() / "bin" / "backplane"
COLOURS = {"grün": (40, 200, 40), 'red "dark"': (160, 20, 20), "train": (30, 60, 220)}


def backplane(*words, status=0):
    result = subprocess.run([PROGRAM, *map(str, words)], capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result.stdout if status == 0 else result.stderr


def train(*words, data="photos"):
    report = json.loads(backplane("train", "--data", data, "--json", "--overwrite", *words))
    for epoch in report["epochs"]:
        del epoch["seconds"]
    return report


def save_model(path, graph, **weights):
    model = parser.parse_model('<ir_version: 7, opset_import: ["" : 12]>' + graph)
    model.graph.initializer.extend(numpy_helper.from_array(v, k) for k, v in weights.items())
    onnx.save(model, path)


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    """Ten pictures of each colour, in three formats, and a model of seven other classes."""
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    for name, colour in COLOURS.items():
        Path("photos", name).mkdir(parents=True)
        for i in range(10):
            pixels = colour + random.integers(-20, 20, (20 + i, 30, 3))
            Image.fromarray(pixels.astype(np.uint8)).save(
                f"photos/{name}/{i}.{('jpg', 'png', 'webp')[i % 3]}"
            )
    graph = """g (float[n, 3, 16, 16] image) => (float[n, 7] scores) {
        edges = Conv(image, filters)
        active = Relu(edges)
        pooled = GlobalAveragePool(active)
        features = Flatten(pooled)
        logits = Gemm(features, last)
        scores = Softmax(logits)
    }"""
    filters = random.standard_normal((32, 3, 3, 3), np.float32) / 3
    save_model("model.onnx", graph, filters=filters, last=np.ones((32, 7), np.float32))


def trained_weights(report):
    return {weight["name"] for weight in report["weights"] if weight["trained"]}


def test_a_pretrained_model_gets_the_folders_classes_and_names_them():
    report = train("model.onnx")
    assert (report["train_count"], report["test_count"]) == (24, 6)
    assert report["labels"] == list(COLOURS)
    assert report["epochs"][-1]["test_accuracy"] == 1
    assert trained_weights(report) == {"head.weight", "head.bias"}
    onnx.checker.check_model("trained.onnx", full_check=True)
    for name in COLOURS:
        text = backplane("run", "trained.onnx", "--input", f"photos/{name}/2.webp")
        assert text.split("probability\n")[1].splitlines()[0].endswith(name)

    # It has these classes now, and so keeps its head.
    again = train("trained.onnx", "--epochs", 1, "--output", "again.onnx")
    assert again["epochs"][0]["loss"] < report["epochs"][0]["loss"] / 2


def test_other_layers_and_another_cut_can_be_chosen():
    report = train(
        "model.onnx", "--all-layers", "--cut", "edges", "--test-share", 0.5, "--epochs", 1
    )
    assert trained_weights(report) == {"filters", "head.weight", "head.bias"}
    assert report["test_count"] == 15
    assert "Relu" not in [node.op_type for node in onnx.load("trained.onnx").graph.node]


def test_a_resumed_run_equals_an_unbroken_one():
    whole = train("model.onnx", "--epochs", 3, "--test-share", 0.3, "--seed", 5)
    train("model.onnx", "--epochs", 1, "--test-share", 0.3, "--seed", 5)
    assert train("model.onnx", "--epochs", 3, "--resume") == whole


def test_a_folder_as_an_archive_leaves_it_gives_the_same_result():
    clean = train("model.onnx", "--epochs", 2)
    inner = Path(shutil.copytree("photos", "unpacked/photos"))
    shutil.copytree("photos", "unpacked/__MACOSX/photos")
    for litter in (".DS_Store", "grün/._0.jpg", "grün/Thumbs.db", "grün/notes.txt", "README"):
        (inner / litter).write_bytes(b"\0\5\x16\7")
    (inner / "empty").mkdir()
    (inner / "grün/0.jpg").rename(inner / "grün/0.JPEG")
    (inner / "grün/1.png").rename(inner / "grün/1")
    (inner / "grün/2.webp").rename(inner / "grün/2.jpg")
    assert train("model.onnx", "--epochs", 2, data="unpacked/") == clean


def test_a_folder_may_bring_its_own_test():
    shutil.copytree("photos", "split/train")
    shutil.copytree("photos/train", "split/val/train")
    report = train("model.onnx", data="split")
    assert (report["train_count"], report["test_count"]) == (30, 10)
    assert report["epochs"][-1]["test_accuracy"] == 1
    shutil.copytree("photos/train", "split/val/blue")
    assert "blue' is a class that has no pictures" in backplane(
        "train", "--data", "split", "--overwrite", status=1
    )


def test_each_damaged_picture_is_named_before_anything_is_written():
    for name in ("0.jpg", "1.png", "2.webp"):
        path = Path("photos/train", name)
        path.write_bytes(path.read_bytes()[:-40])
    Path("photos/grün/\x1b[2J.png").write_bytes(b"")
    Path("photos/grün/phone.heic").write_bytes(b"\0\0\0\x18ftypheic")
    message = backplane("train", "model.onnx", "--data", "photos", status=1)
    for part in (
        "5 picture(s)",
        "0.jpg': it is a JPEG",
        "1.png': it is a PNG",
        "2.webp': it is a WebP",
        "phone.heic",
    ):
        assert part in message
    assert "\x1b" not in message
    assert sorted(os.listdir()) == ["model.onnx", "photos"]


def test_a_webp_is_read_upright_and_on_white():
    save_model("bytes.onnx", "g (uint8[1, 4, 6, 3] x) => (uint8[1, 4, 6, 3] y) { y = Identity(x) }")
    pixels = np.random.default_rng(1).integers(0, 256, (4, 6, 4), np.uint8)
    pixels[..., 3] = 255
    pixels[0, 0, 3] = 0
    exif = Image.Exif()
    exif[0x112] = 6
    Image.fromarray(np.rot90(pixels)).save("turned.webp", lossless=True, exif=exif)
    backplane("run", "bytes.onnx", "--input", "turned.webp", "--output-dir", "out")
    pixels[0, 0] = 255
    np.testing.assert_array_equal(np.load("out/output_0.npy")[0], pixels[..., :3])


def test_arrays_train_however_numpy_saved_them():
    labels = np.arange(200) % 4
    samples = np.random.default_rng(2).integers(0, 100, (200, 8, 8)).astype(np.float32) / 128
    samples[np.arange(200), 2 * labels] += 1
    np.save("x.npy", samples)
    np.save("y.npy", labels)
    plain = train("--labels", "y.npy", "--epochs", 3, data="x.npy")
    assert (plain["test_count"], plain["epochs"][-1]["test_accuracy"]) == (40, 1)
    np.save("x.npy", np.asfortranarray(samples.astype(">f8")))
    np.save("y.npy", labels[:, None].astype(np.float32))
    assert train("--labels", "y.npy", "--epochs", 3, data="x.npy") == plain


@pytest.mark.parametrize(
    ("samples", "labels", "message"),
    [
        (np.ones((4, 8, 8)), np.arange(3), "has 4 samples, but 'y.npy' has 3 labels"),
        (np.ones((4, 8, 8)), np.eye(4), "labels.argmax(1)"),
        (np.ones((4, 8, 8)), [0, 1, -1, 0], "sample 2 has the label -1"),
        (np.ones((4, 8, 8)), np.arange(4), "none to test with"),
        (np.full((4, 8, 8), np.nan), [0, 1, 0, 1], "sample 0 holds NaN"),
        (np.ones((4, 8)), [0, 1, 0, 1], "name a model"),
    ],
)
def test_arrays_that_do_not_fit_say_why(samples, labels, message):
    np.save("x.npy", samples)
    np.save("y.npy", labels)
    assert message in backplane("train", "--data", "x.npy", "--labels", "y.npy", status=1)


def test_inspect_describes_a_model_and_tries_each_device():
    model = onnx.load("model.onnx")
    onnx.helper.set_model_props(model, {"about": "two\nlines\x1b[2J"})
    onnx.save(model, "model.onnx")
    report = json.loads(backplane("inspect", "model.onnx", "--json", "--nodes"))
    assert [(port["name"], port["shape"]) for port in report["inputs"]] == [
        ("image", ["n", 3, 16, 16])
    ]
    assert report["metadata"] == {"about": "two\nlines\x1b[2J"}
    assert report["operators"]["Gemm"] == 1 and report["opsets"] == {"ai.onnx": 12}
    assert report["weights"] == {"tensors": 2, "elements": 1088, "bytes": 4352}
    assert report["nodes"][3] == {"operator": "Flatten", "outputs": ["features"]}
    assert {"device": "cpu_generic:0", "runs": "yes", "reason": ""} in report["devices"]
    text = backplane("inspect", "model.onnx")
    assert "scores: float32[n, 7]" in text and "\x1b" not in text


def test_inspect_describes_a_model_that_cannot_run_and_refuses_what_is_none():
    save_model("odd.onnx", "g (string[n] x) => (float[n] y) { y = my.Odd(x) }")
    report = json.loads(backplane("inspect", "odd.onnx", "--json", "--device", "cpu_generic"))
    assert (report["inputs"][0]["type"], report["operators"]) == ("string[n]", {"my.Odd": 1})
    (verdict,) = report["devices"]
    assert verdict["runs"] == "no" and "my.Odd" in verdict["reason"]
    assert "it is a picture" in backplane("inspect", "photos/train/0.jpg", status=1)
