"""What the installed wheel has to do on Windows. Run it from the top of the source tree."""

import pathlib
import shutil
import subprocess
import sys
import tempfile

import backplane
import numpy as np

demo = pathlib.Path("examples/demo")
example = subprocess.run(
    [sys.executable, "examples/hosts/classify.py", demo], capture_output=True, text=True
)
assert example.returncode == 0 and example.stdout.startswith("class 9 on cpu"), example

with tempfile.TemporaryDirectory(suffix=" 模型") as folder:
    model = shutil.copy(demo / "classifier.onnx", f"{folder}/é.onnx")
    image = np.random.default_rng(0).random((3, 1, 28, 28), np.float32)
    here, isolated = (
        backplane.Session(model, backplane.open_device("cpu", isolated=flag)).run(
            None, {"image": image}
        )
        for flag in (False, True)
    )
    np.testing.assert_array_equal(here, isolated)

command = [sys.executable, "-c", "from backplane._command import main; main()", "doctor"]
assert "Selected for auto: cpu" in subprocess.check_output(command, text=True)
print("The wheel works")
