#!/usr/bin/env bash
# Links everything for macOS, which cannot be run here, and reads the results back with the Mach-O
# reader. Run it on Debian from the repository's root. The arguments are the CPUs: arm64, x86_64.
set -euo pipefail

cpus=("$@")
((${#cpus[@]})) || cpus=(arm64 x86_64)
tools=$PWD/build-macos/tools
tools/install-packages.sh llvm-19 python3-venv googletest

echo "== macos: the toolchain"
[[ -x $tools/venv/bin/pip ]] || python3 -m venv "$tools/venv"
"$tools/venv/bin/pip" install --quiet ziglang==0.17.1
zig=$(echo "$tools"/venv/lib/python3*/site-packages/ziglang/zig)
export ZIG_GLOBAL_CACHE_DIR=$tools/cache ZIG_LOCAL_CACHE_DIR=$tools/cache
mkdir -p "$tools"/{bin,zlib/include,zlib/lib}
for cpu in "${cpus[@]}"; do
  for pair in clang=cc clang++=c++; do
    # Zig makes no bundles, and by default it optimizes, sanitizes and adds debugging information.
    # With modules, its <math.h> and <float.h> each keep a part of the other out.
    cat >"$tools/bin/$cpu-${pair%=*}" <<END
#!/bin/bash
set -- "\${@/skylake-avx512/skylake_avx512}" # Zig's name for that CPU.
exec "$zig" ${pair#*=} -target ${cpu/arm64/aarch64}-macos.13.0 -g0 -fno-sanitize=undefined -O0 \\
  -fno-cxx-modules "\${@/#-bundle/-shared}"
END
  done
done
chmod +x "$tools"/bin/*

# macOS has zlib, but Zig has no stub of it. Its interface is the same as here.
cp -u /usr/include/{zconf,zlib}.h "$tools/zlib/include"
symbols=$(nm -D --defined-only -j "$(cc -print-file-name=libz.so)" | sed -n 's/^\([a-z][^@]*\).*/_\1/p')
cat >"$tools/zlib/lib/libz.tbd" <<END
--- !tapi-tbd
tbd-version: 4
targets: [ arm64-macos, x86_64-macos ]
install-name: /usr/lib/libz.1.dylib
exports:
  - targets: [ arm64-macos, x86_64-macos ]
    symbols: [ $(paste -sd, <<<"$symbols" | sed 's/,/, /g') ]
...
END

for cpu in "${cpus[@]}"; do
  echo "== macos: $cpu"
  cmake -S . -B "build-macos/$cpu" -G Ninja --toolchain cmake/macos-zig.cmake --log-level=WARNING \
    -DBACKPLANE_MACOS_CPU="$cpu" -DBACKPLANE_MACOS_TOOLS="$tools" \
    -DCMAKE_BUILD_TYPE="${BUILD_TYPE:-Unoptimized}" -DBACKPLANE_BUILD_TESTS="${TESTS:-OFF}" \
    -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 -DCMAKE_DISABLE_PRECOMPILE_HEADERS=ON
  cmake --build "build-macos/$cpu" --parallel "${JOBS:-$(nproc)}"
done

echo "== macos: the Mach-O reader, on these files and on Apple's linker's"
files=build-macos/files
rm -rf "$files"
mkdir -p "$files"
for cpu in "${cpus[@]}"; do
  for file in build-macos/"$cpu"/lib/{backplane/*.so,libbackplane{,_nn}.dylib}; do
    cp "$file" "$files/$cpu-${file##*/}"
  done
done
generic=libbackplane_cpu_generic.so
llvm-lipo-19 -create "$files"/*-$generic -output "$files/universal-$generic"
for wheel in macosx_11_0_arm64=numpy==2.2.6 macosx_10_13_universal2=markupsafe==3.0.2; do
  "$tools/venv/bin/pip" install --quiet --no-compile --no-deps --only-binary=:all: --upgrade \
    --python-version 3.12 --platform "${wheel%%=*}" --target "$tools/wheels" "${wheel#*=}"
done
find "$tools/wheels" \( -name '*.so' -o -name '*.dylib' \) -exec cp -t "$files" {} +
for file in "$files"/*; do
  for cpu in $(llvm-lipo-19 -archs "$file"); do
    llvm-otool-19 -arch "$cpu" -l "$file" |
      awk '$1 == "cmd" { kind = $2 } $1 == "name" && kind ~ /^LC_(LOAD|REEXPORT)_DYLIB/ { print $2 }' \
        >"$file.${cpu/arm64/aarch64}.needed"
  done
done
[[ -f build/build.ninja ]] || cmake --preset default
cmake --build build --parallel "${JOBS:-$(nproc)}" --target platform_test
BACKPLANE_MACH_O_FILES=$files build/tests/platform_test --gtest_filter='MachO.*'
