"""Times many networks against compiled PyTorch, and many layers against eager PyTorch, on a GPU.

PyTorch's side is prepared in several processes at once. Then everything is timed in turn: the
median of 30 calls, each followed by a wait, with PyTorch's replayed as a graph. The worst cases
come first.

With --device, that device is timed against our CUDA plugin, and PyTorch only gives the results.
"""

import argparse
import json
import os
import queue
import statistics
import subprocess
import sys
import tempfile
import traceback
import warnings
from concurrent.futures import ProcessPoolExecutor
from fnmatch import fnmatch
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import peer
from cases import CASES
from peer import Figures

# The relative error that passes, unless PyTorch's own at that precision is over half of it.
TOLERANCES = {"f32": 1e-4, "tf32": 1e-2, "f16": 1e-2, "bf16": 2e-2}
INT8_TOLERANCE = 0.5


def work(names: Any, root: Path, compiles: bool, all_ready: Any, turn: Any) -> dict[str, Figures]:
    warnings.simplefilter("ignore")
    timers = {}
    while True:
        try:
            name = names.get_nowait()
        except queue.Empty:
            break
        try:
            (root / name).mkdir(exist_ok=True)
            timers[name] = peer.prepare(CASES[name], root / name, compiles, turn)
        except Exception:
            print(f"PyTorch could not prepare {name}:", traceback.format_exc(-3), file=sys.stderr)
    all_ready.wait()
    with turn:
        return {name: timer() for name, timer in timers.items()}


def time_pytorch(names: list[str], root: Path, compiles: bool, jobs: int) -> dict[str, Figures]:
    os.environ |= {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
    spawn = get_context("spawn")
    with spawn.Manager() as shared, ProcessPoolExecutor(jobs, spawn) as pool:
        waiting = shared.Queue()
        for name in names:
            waiting.put(name)
        arguments = (waiting, root, compiles, shared.Barrier(jobs), shared.Lock())
        workers = [pool.submit(work, *arguments) for _ in range(jobs)]
        return {name: figures for worker in workers for name, figures in worker.result().items()}


def time_backplane(
    build: Path, device: str, root: Path, theirs: dict[str, Figures]
) -> dict[str, Figures]:
    """A case that ends the process is left out, and the rest get a new one."""
    left = list(theirs)
    found: dict[str, Figures] = {}
    while left:
        jobs = [
            f"{'train' if CASES[name].kind == 'training' else 'run'} {CASES[name].precision} "
            + ",".join("x".join(map(str, shape)) for shape in theirs[name]["shapes"])
            + f" {root / name}"
            for name in left
        ]
        runner = [str(build / "bench/gpu_sweep"), device]
        done = subprocess.run(runner, input="\n".join(jobs), text=True, stdout=subprocess.PIPE)
        lines = done.stdout.splitlines()
        found |= {name: json.loads(line) for name, line in zip(left, lines, strict=False)}
        left = left[len(lines) + 1 :]
    return found


def time_cuda_as_rival(build: Path, root: Path, theirs: dict[str, Figures]) -> dict[str, Figures]:
    """Its profiles are kept as cuda.txt, since the other device's take their place."""
    found = time_backplane(build, "cuda", root, theirs)
    (root / "cuda.json").write_text(json.dumps(found))
    for name in found:
        (root / name / "profile.txt").replace(root / name / "cuda.txt")
    return found


def error_of(name: str, folder: Path, ours: Figures, theirs: Figures) -> float:
    if CASES[name].kind == "training":
        return float(abs(ours["loss"] / theirs["loss"] - 1))
    dtype = np.dtype(np.float32)
    if CASES[name].kind == "layer":
        output = onnx.load(folder / "model.onnx").graph.output[0]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(output.type.tensor_type.elem_type)
    found = peer.sampled(np.memmap(folder / "output0.bin", dtype, "r"))
    return peer.relative_error(found, np.load(folder / "expected.npy"))


def report(
    root: Path,
    ours: dict[str, Figures],
    theirs: dict[str, Figures],
    cuda: dict[str, Figures] | None,
) -> list[str]:
    """Prints a table for each group of cases, and gives those whose results are wrong."""
    groups: dict[str, list[tuple[float, str]]] = {}
    wrong = []
    for name, own in ours.items():
        case, other = CASES[name], theirs[name]
        is_int8 = case.kind == "int8"
        rival = ours.get(name.removesuffix(".int8"), own) if is_int8 else other
        if cuda is not None:
            rival = cuda[name]
        error = error_of(name, root / name, own, other)
        tolerance = (
            INT8_TOLERANCE if is_int8 else max(TOLERANCES[case.precision], 2 * other["error"])
        )
        if not error <= tolerance:
            wrong.append(name)
        speed = rival["median_ms"] / own["median_ms"]
        cells = f"{rival['median_ms']:.3f} | {own['median_ms']:.3f} | {speed:.2f} | {error:.0e}"
        group = f"network, {case.precision}" if case.kind == "network" else case.kind
        groups.setdefault(group, []).append((speed, f"| {name} | {cells} |"))
    for group, rows in groups.items():
        rival_name = "CUDA" if cuda is not None else "Our float16" if group == "int8" else "PyTorch"
        print(f"\n| {group} | {rival_name}, ms | Backplane, ms | Speed | Error |")
        print("|---|---|---|---|---|", *(text for _, text in sorted(rows)), sep="\n")
        mean = statistics.geometric_mean(speed for speed, _ in rows)
        print(f"| Geometric mean | | | {mean:.2f} | |")
    return wrong


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("build", type=Path, help="a build with the benchmarks")
    parser.add_argument("patterns", nargs="*", default=["*"], help="of cases' names or kinds")
    parser.add_argument("--device", help="such as vulkan, to time against our CUDA plugin")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--eager", action="store_true", help="compile nothing, for a quick look")
    parser.add_argument("--keep", type=Path, help="for the models, figures and each one's profile")
    options = parser.parse_args()
    names = [
        name
        for name, case in CASES.items()
        if any(fnmatch(name, pattern) or case.kind == pattern for pattern in options.patterns)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        root = options.keep or Path(scratch)
        root.mkdir(exist_ok=True)
        compiles = not options.eager and not options.device
        theirs = time_pytorch(names, root, compiles, min(options.jobs, len(names)))
        (root / "pytorch.json").write_text(json.dumps(theirs))
        cuda = None
        if options.device:
            cuda = time_cuda_as_rival(options.build, root, theirs)
            theirs = {name: theirs[name] for name in cuda}
        ours = time_backplane(options.build, options.device or "cuda", root, theirs)
        (root / "backplane.json").write_text(json.dumps(ours))
        failed = report(root, ours, theirs, cuda) + [name for name in names if name not in ours]
    if failed:
        print("wrong or not run:", *failed, file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    raise SystemExit(main())
