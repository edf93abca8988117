#!/usr/bin/env python3
"""Turns a .cu file into C++ for MinGW: nvcc_for_mingw.py SOURCE OUTPUT NVCC [OPTION...]

nvcc has no Windows target but MSVC. So it compiles the file as for Linux, and leaves its host half:
C++ with the kernels replaced by stubs, their code as data, and the calls that register the two with
the CUDA runtime. That text has Linux's headers pasted in. This takes them out again, and has the
compiler include its own. The GPU's code, and the way that it is launched, stay those of Linux.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# Only kernels can use these.
DEVICE_HEADERS = {"cooperative_groups.h", "cuda_pipeline.h", "cuda_pipeline_primitives.h", "mma.h"}

PROLOGUE = """\
#include <cstdlib>
#include <cuda_runtime.h>
#define __CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__
#define __COMMON_FUNCTIONS_H__ // It declares the C library again, as Linux has it.
#define __NV_LEGACY_LAUNCH // The other kind of stub needs what it declares. No stub is ever called.
#include <crt/host_runtime.h>

// The initializers of a device's members stay in the host's half, though it never runs them.
extern const uint3 __device_builtin_variable_threadIdx, __device_builtin_variable_blockIdx;
extern const dim3 __device_builtin_variable_blockDim, __device_builtin_variable_gridDim;
template <class A, class B> constexpr auto min(A a, B b) { return b < a ? b : a; }
template <class A, class B> constexpr auto max(A a, B b) { return a < b ? b : a; }
"""


def is_ours(file: str) -> bool:
    return Path(file).is_absolute() and ROOT in Path(file).resolve().parents


def our_part(host_half: str) -> tuple[list[str], set[str]]:
    """The lines that nvcc made of its own or of this project's files, and those files."""
    lines: list[str] = []
    files: set[str] = set()
    keep = True
    for line in host_half.splitlines():
        if marker := re.match(r'# \d+ "(.*)"', line):
            keep = is_ours(marker[1])
            if keep:
                files.add(marker[1])
            if marker[1].endswith(".stub.c"):
                break
        if keep:
            lines.append(line)
    return lines, files


def foreign_includes(files: set[str]) -> list[str]:
    names = {
        name
        for file in files
        for name in re.findall(r"^#include <(.+)>", Path(file).read_text(), re.MULTILINE)
        if not name.startswith("backplane/")
    }
    return [f"#include <{name}>" for name in sorted(names - DEVICE_HEADERS)]


def with_wide_longs(text: str) -> str:
    """nvcc spells out some 64-bit types and numbers, as the `long` that Windows gives 32 bits."""

    def widen(match: re.Match[str]) -> str:
        return match["text"] or (f"{match['number']}LL" if match["number"] else "long long")

    return re.sub(
        r"""(?P<text>"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'|\blong\ double\b)
            | \b(?P<number>(?:0[xX][0-9a-fA-F]+|\d+)U?)L\b
            | \blong(?:\ long)?\b""",
        widen,
        text,
        flags=re.VERBOSE,
    )


def main(source: str, output: str, *nvcc: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        kept = ["--keep", "--keep-dir", scratch, "-o", f"{scratch}/unused.ii"]
        depends = ["-MD", "-MF", f"{output}.d", "-MT", output]
        subprocess.run([*nvcc, "--cuda", source, *kept, *depends], check=True)

        # With several targets, the names have the last one's in them.
        (host_file,) = Path(scratch).glob("*.cudafe1.cpp")
        host_half = host_file.read_text()
        stubs = host_file.with_suffix(".stub.c").read_text()
        (code_file,) = Path(scratch).glob("*.fatbin.c")
        code = code_file.read_text()

    lines, files = our_part(host_half)
    namespace = re.findall(r"^#define _NV_ANON_NAMESPACE .*", host_half, re.MULTILINE)
    text = with_wide_longs("\n".join([*lines, *namespace, stubs]))
    # The sections' names are those of nvcc on Windows, and the data must be readable.
    code = code.replace('.nv_fatbin, \\"a\\"', '.nv_fatb, \\"dr\\"')
    code = code.replace(".nvFatBinSegment", ".nvFatBi")
    text = text.replace(f'#include "{code_file.name}"', code)
    Path(output).write_text("\n".join([*foreign_includes(files), PROLOGUE, text]))


if __name__ == "__main__":
    main(*sys.argv[1:])
