"""`backplane run` on files that NumPy, ONNX and Pillow wrote, against what they read in them."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import helper, numpy_helper
from PIL import Image, ImageOps
from skimage import data

COMMAND = Path(os.environ.get("BACKPLANE_BUILD", "build")) / "bin" / "backplane"


def as_read(path, dtype, shape):
    """The tensor that the command makes of a file, by way of a model that changes nothing."""
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x, y = (helper.make_tensor_value_info(name, element, shape) for name in "xy")
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "same", [x], [y])
    model = path.with_name("same.onnx")
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), model)
    subprocess.run(
        [COMMAND, "run", model, "--input", path, "--output-dir", path.parent], check=True
    )
    return np.load(path.with_name("output_0.npy"))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u1", "i4", "i8", "?"])
@pytest.mark.parametrize(
    ("version", "byte_order", "order", "shape"),
    [(1, "<", "C", ()), (1, "<", "F", (0, 3)), (2, ">", "F", (2, 3, 4)), (3, ">", "C", (5,))],
)
def test_a_npy_file_reads_as_in_numpy(tmp_path, dtype, version, byte_order, order, shape):
    values = np.asarray(np.random.default_rng(0).uniform(-9, 99, shape).clip(0), dtype)
    with open(tmp_path / "x.npy", "wb") as file:
        stored = values.astype(values.dtype.newbyteorder(byte_order), order=order)
        np.lib.format.write_array(file, stored, (version, 0))
    assert_array_equal(as_read(tmp_path / "x.npy", dtype, shape), values, strict=True)


@pytest.mark.parametrize("raw", [True, False])
def test_a_pb_file_reads_as_in_onnx(tmp_path, raw):
    values = np.array([[1, -2, 2**62]])
    typed = helper.make_tensor("x", onnx.TensorProto.INT64, values.shape, values.flatten())
    onnx.save_tensor(numpy_helper.from_array(values) if raw else typed, tmp_path / "x.pb")
    assert_array_equal(as_read(tmp_path / "x.pb", np.int64, values.shape), values, strict=True)


@pytest.mark.parametrize(
    ("name", "mode", "orientation", "options"),
    [
        ("plain.png", "RGB", 1, {}),
        ("palette.png", "P", 1, {}),
        ("grey.png", "L", 1, {}),
        ("phone.jpg", "RGB", 6, {}),
        ("progressive.JPEG", "RGB", 1, {"progressive": True}),
        ("print.jpg", "CMYK", 1, {}),
    ],
)
def test_a_photograph_is_prepared_as_in_torchvision(tmp_path, name, mode, orientation, options):
    transforms = pytest.importorskip("torchvision.transforms")
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(data.chelsea()).convert(mode).save(tmp_path / name, exif=exif, **options)
    shown = ImageOps.exif_transpose(Image.open(tmp_path / name)).convert("RGB")
    cropped = transforms.ToTensor()(transforms.CenterCrop(224)(transforms.Resize(256)(shown)))
    expected = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))(cropped).numpy()
    found = as_read(tmp_path / name, np.float32, ["batch", 3, 224, 224])
    # Pillow rounds to whole levels after each axis, and JPEG decoders differ by a level or two.
    level = 1 / 255 / 0.224
    assert np.abs(found[0] - expected).max() < (1.1 if name.endswith("png") else 4) * level
