"""The Windows build on a CPU with nothing past SSE2: old_cpu_under_wine.py BACKPLANE.EXE

qemu cannot be started from a Windows program, so this test stands outside, with Wine inside qemu.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
DEMO = ROOT / "examples/demo"


def backplane(*words: str | Path) -> str:
    command = [ROOT / "tools/wine.sh", "--cpu", "qemu64", sys.argv[1], *words]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


report = json.loads(backplane("doctor", "--json"))
assert report["selected"] == "cpu_generic:0", report
for plugin in report["plugins"]:
    if plugin["family"] == "cpu" and plugin["name"] != "cpu_generic":
        assert plugin["reasons"][0]["code"] == "cpu_feature_missing", plugin
    else:
        assert not plugin["cpu_features"], plugin

inputs = ["--input", DEMO / "ankle_boot.png", "--labels", DEMO / "labels.txt"]
answer = backplane("run", DEMO / "classifier.onnx", *inputs)
assert re.search(r"probability\n +9 .* Ankle boot", answer), answer
