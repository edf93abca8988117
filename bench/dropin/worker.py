"""Serves one library's call to against_onnxruntime.py. It knows nothing of Backplane.

For each line of standard input it pickles the CPU seconds, the answer and the sessions' module.
"""

import os
import pickle
import sys
import time
from typing import Any

import libraries
import onnxruntime


def use_one_thread() -> None:
    """Few of the libraries have a setting for it."""
    create = onnxruntime.InferenceSession.__init__

    def on_one_thread(
        self: Any, model: Any, sess_options: Any = None, *arguments: Any, **keywords: Any
    ) -> None:
        options = sess_options or onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        create(self, model, options, *arguments, **keywords)

    onnxruntime.InferenceSession.__init__ = on_one_thread


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # The libraries print.
    use_one_thread()
    call = libraries.ALL[sys.argv[1]]()
    for _ in sys.stdin:
        start = time.process_time()
        answer = call()
        seconds = time.process_time() - start
        pickle.dump((seconds, answer, onnxruntime.InferenceSession.__module__), replies)
        replies.flush()


if __name__ == "__main__":
    main()
