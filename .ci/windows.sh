#!/usr/bin/env bash
# Cross-builds for Windows and runs the tests under Wine, as `make windows` does, but with only the
# kernels optimized, and without the tests that are long and have nothing particular to Windows.
set -euo pipefail

build=build-windows-quick
tools/install-packages.sh g++-mingw-w64-x86-64-posix libz-mingw-w64-dev googletest lld llvm-19 \
  qemu-user wine wine64
trap 'tools/wine.sh --stop' EXIT
tools/wine.sh --start &

tests=(platform_test loader_test runtime_test isolation_test run_tests allocation_test)
# GNU's ar and nm take time with the square of an object's sections, and these have very many.
llvm=(-DCMAKE_AR="$(command -v llvm-ar-19)" -DCMAKE_RANLIB="$(command -v llvm-ranlib-19)"
  -DCMAKE_NM="$(command -v llvm-nm-19)")
cmake --preset windows -B $build --log-level=WARNING -DCMAKE_BUILD_TYPE=Unoptimized \
  -DBACKPLANE_WERROR=ON -DBACKPLANE_CUDA=OFF -DBACKPLANE_BUILD_EXAMPLES=OFF \
  -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0 "${llvm[@]}"
cmake --build $build --parallel "$(nproc)" --target backplane_audit "${tests[@]}"
wait

bash .ci/msvc.sh $build
labels=$(IFS='|' && echo "${tests[*]}|lifetime")
ctest --test-dir $build --parallel "$(nproc)" --output-on-failure -L "$labels" \
  -E 'Thousand|Millions|ConformanceKit|RandomCalls|FailingTheNth.*cpu_generic'
# Each plugin that this CPU can run, on the cases of loading, unloading and one operator.
for plugin in generic avx2; do
  grep -qw $plugin <(echo generic; cat /proc/cpuinfo) || continue
  tools/wine.sh $build/bin/backplane.exe check $build/bin/backplane/libbackplane_cpu_$plugin.dll \
    --only lifecycle --only matmul --only conv/float32
done
