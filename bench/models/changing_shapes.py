"""Runs a text encoder on 200 different sequence lengths, with Backplane and with ONNX Runtime.

    python tests/models/export.py MODELS minilm
    PYTHONPATH=build/python python bench/models/changing_shapes.py MODELS/minilm.onnx

Each runtime has a process of its own, and meets every length once, in one shuffled order. The two
take turns after each run, so that a busy machine slows both alike.
"""

import argparse
import multiprocessing
import os
import resource
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

LENGTHS = range(8, 208)
RUNTIMES = ("Backplane", "ONNX Runtime")


def open_session(runtime: str, options: argparse.Namespace) -> Any:
    if runtime == "Backplane":
        import backplane

        device = backplane.Runtime(threads=options.threads).open(options.device)
        return backplane.Session(options.model, device)
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    # Its threads would otherwise go on spinning during the other runtime's turn.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(options.model, settings, ["CPUExecutionProvider"])


def serve(runtime: str, options: argparse.Namespace, pipe: Connection) -> None:
    """Answers each batch of token ids with the time and the result, and None with peak memory."""
    session = open_session(runtime, options)
    pipe.send(None)
    while (ids := pipe.recv()) is not None:
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
        start = time.perf_counter()
        result = session.run(None, feed)[0]
        pipe.send((time.perf_counter() - start, np.asarray(result)))
    pipe.send(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()

    context = multiprocessing.get_context("spawn")
    pipes = []
    for runtime in RUNTIMES:
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(runtime, options, theirs), daemon=True).start()
        theirs.close()
        ours.recv()
        pipes.append(ours)

    def ask(pipe: Connection, question: Any) -> Any:
        pipe.send(question)
        return pipe.recv()

    random = np.random.default_rng(0)
    seconds = np.zeros(len(RUNTIMES))
    for length in random.permutation(LENGTHS):
        ids = random.integers(1000, 20000, (1, length))
        times, (got, expected) = zip(*(ask(pipe, ids) for pipe in pipes), strict=True)
        if not np.linalg.norm(got - expected) <= 1e-4 * np.linalg.norm(expected):
            raise SystemExit(f"the results differ at length {length}")
        seconds += times
    peaks = [ask(pipe, None) for pipe in pipes]

    for runtime, total, peak in zip(RUNTIMES, seconds, peaks, strict=True):
        print(f"{runtime:13} {total:6.2f} s {peak:6.0f} MiB at the peak")
    print(f"{'ratio':13} {seconds[0] / seconds[1]:6.2f}   {peaks[0] / peaks[1]:6.2f}")


if __name__ == "__main__":
    main()
