#!/bin/bash
# Fuzzes the ELF, manifest and report readers with Clang's libFuzzer, ASan and UBSan.
#
#   tests/core/loader/fuzz/run.sh [SECONDS_EACH]
#
# It works in build/fuzz, where the corpora grow from run to run.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
root=$here/../../../..
mkdir -p "$root/build/fuzz"
cd "$root/build/fuzz"

compile() {
  "${CXX:-clang++}" -std=c++20 -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all \
    -I"$root/core" -I"$root/core/include" -I"$root/abi/include" -DBOOST_DLL_USE_STD_FS \
    -DBACKPLANE_VERSION='"0"' "$@"
}

rm -f ./*.o ./*.a
for source in "$root"/core/{loader,probe,probe/cuda,platform,platform/{formats,linux,posix},runtime}/*.cpp; do
  # These have a counterpart in linux/.
  [[ ! $source =~ copied_image|posix/(futex|nameless_memory|orphans) ]] || continue
  object=${source#"$root"/core/}
  compile -fsanitize=fuzzer-no-link -c "$source" -o "${object//\//_}.o"
done
ar rc core.a ./*.o

mkdir -p elf manifest report
cp "$here/manifest.json" manifest
cp "$here/report.json" report
printf '#include <backplane/plugin.h>\nBP_DEFINE_PLUGIN { return 0; }\n' |
  cc -x c - -shared -fPIC -s -I"$root/abi/include" -o elf/plugin.so \
    -Wl,-z,noseparate-code,-z,norelro,--no-as-needed,-rpath,/lib -DBP_PLUGIN_NAME='"seed"' \
    -DBP_PLUGIN_VERSION='"1.0"' -DBP_PLUGIN_FAMILY='"cpu"' -DBP_PLUGIN_PRIORITY=1

for reader in elf manifest report; do
  compile -fsanitize=fuzzer -DPROPERTY="check_$reader" "$here/fuzzer.cpp" core.a -o "fuzz_$reader"
  "./fuzz_$reader" -max_total_time="${1:-60}" -timeout=5 -malloc_limit_mb=64 "$reader"
done
