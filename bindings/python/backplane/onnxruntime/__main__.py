"""Runs a program with `import onnxruntime` giving Backplane."""

import os
import runpy
import sys

from . import install

_USAGE = "usage: python -m backplane.onnxruntime (SCRIPT | -m MODULE) [ARGUMENT...]"


def main() -> int:
    words = sys.argv[1:]
    if words[:1] in (["-h"], ["--help"]):
        print(f"{_USAGE}\n\n{__doc__}")
        return 0
    if words[:1] == ["-m"] and len(words) > 1:
        install()
        sys.argv = words[1:]
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
        return 0
    if not words or words[0].startswith("-"):
        print(_USAGE, file=sys.stderr)
        return 2
    if not os.path.exists(words[0]):
        print(f"backplane: there is no script {words[0]!r}", file=sys.stderr)
        return 2
    # As `python SCRIPT` would have it: the script's folder in place of the working one.
    if not (sys.flags.isolated or getattr(sys.flags, "safe_path", False)):
        sys.path[0] = os.path.dirname(os.path.realpath(words[0]))
    install()
    sys.argv = words
    runpy.run_path(words[0], run_name="__main__")
    return 0


if __name__ == "__main__":
    sys.exit(main())
