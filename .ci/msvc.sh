#!/usr/bin/env bash
# Checks the public headers for MSVC, as far as Clang can without Microsoft's own headers. The
# argument is a build for Windows, against whose DLLs a host and a plugin then run under Wine.
set -euo pipefail

build=${1:-build-windows}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
roots=(abi/include core/include nn/include)
includes=("${roots[@]/#/-I}")
# Without __clang__, the headers take the branches that are for MSVC itself.
as_msvc=(-U__clang__ -Wno-builtin-macro-redefined -Wall -Werror)

echo "== msvc: no GNU extension outside a guard, in C++"
# MinGW's library is read first, as itself. Only then do the macros and the keywords become MSVC's.
headers=$(find "${roots[@]}" -name '*.h' -o -name '*.hpp' | sort)
{
  # shellcheck disable=SC2086
  grep -hE '^#include <([a-z_]+|xmmintrin.h|windows.h|std[a-z]+.h)>' $headers | sort -u
  printf '#undef __GNUC__\n#undef __x86_64__\n#undef __MINGW32__\n#define _MSC_VER 1940\n'
  printf '#undef _M_X64\n#define _M_X64 100\n#undef __declspec\n'
  printf '#define BP_PLUGIN_%s "1"\n' NAME VERSION
  echo '#pragma GCC poison __attribute__ __asm__ asm __int128 __typeof__ __restrict__ gnu ssize_t'
  sed -E 's|.*include/(.*)|#include <\1>|' <<<"$headers"
} >"$scratch/all.cpp"
library=$(dirname "$(x86_64-w64-mingw32-g++-posix -print-libgcc-file-name)")/include/c++
clang++ --target=x86_64-w64-mingw32 -std=c++20 -fsyntax-only -fms-extensions -DNOMINMAX \
  -Wgnu -Wvla -Werror -Wno-pragma-once-outside-header -isystem "$library" \
  -isystem "$library/x86_64-w64-mingw32" "${includes[@]}" "$scratch/all.cpp" "${as_msvc[@]:0:2}"
# shellcheck disable=SC2086
if grep -n '__builtin_' $headers | grep -v float_mode.hpp; then exit 1; fi

echo "== msvc: a host and a plugin in C, with Microsoft's ABI and linker options"
compile() {
  clang --target=x86_64-pc-windows-msvc -std=c99 -O2 -ffreestanding -fno-stack-protector \
    "${as_msvc[@]}" "${includes[@]}" -c "$@"
}
compile tests/install/msvc_plugin.c -o "$scratch/plugin.obj" -mavx
compile tests/install/msvc_host.c -o "$scratch/host.obj"
mkdir "$scratch/backplane"
lld-link /nologo /dll /noentry /opt:ref "$scratch/plugin.obj" "/out:$scratch/backplane/plugin.dll"
lld-link /nologo /entry:start /subsystem:console "$scratch/host.obj" "/out:$scratch/host.exe" \
  "$build/lib/libbackplane.dll.a" "$(x86_64-w64-mingw32-gcc-posix -print-file-name=libkernel32.a)"
cp "$build"/bin/{libbackplane.dll,backplane-helper.exe} "$scratch"
tools/wine.sh "$scratch/host.exe"
