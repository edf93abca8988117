"""Times a new process up to its first convolution's result, for Backplane and for PyTorch.

python bench/loading/first_result.py BUILD [cpu|cuda]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

ROUNDS = 5
EXPECTED = "27"
PYTORCH = """
import sys, torch
ones = lambda *shape: torch.ones(shape, device=sys.argv[1])
result = torch.nn.functional.conv2d(ones(1, 3, 224, 224), ones(64, 3, 3, 3)).cpu()
print(int(result.max()), flush=True)
"""


def seconds_to_result(command: list[str]) -> float:
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        result = process.stdout.readline().strip()
        seconds = time.perf_counter() - start
    if result != EXPECTED:
        sys.exit(f"{command[0]} gave {result!r}, not {EXPECTED}")
    return seconds


def main() -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    device = sys.argv[2] if len(sys.argv) == 3 else "cuda"
    commands = [
        [f"{sys.argv[1]}/bench/first_result", device],
        [sys.executable, "-c", PYTORCH, device],
    ]
    # The two take turns. The first round only warms the page cache, and gives PyTorch the compiled
    # bytecode that some installations lack.
    with tempfile.TemporaryDirectory() as bytecode:
        os.environ.update(PYTHONPYCACHEPREFIX=bytecode, PYTHONDONTWRITEBYTECODE="")
        rounds = [[seconds_to_result(each) for each in commands] for _ in range(ROUNDS + 1)]
    ours, theirs = (statistics.median(times) for times in zip(*rounds[1:], strict=True))
    print(f"{device}: Backplane {ours:.3f} s, PyTorch {theirs:.3f} s, ratio {ours / theirs:.3f}")


if __name__ == "__main__":
    main()
