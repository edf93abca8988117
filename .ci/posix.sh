#!/usr/bin/env bash
# Runs the core's tests on Linux without Linux's own calls, and so on the code that macOS has.
set -euo pipefail

tests=(loader_test runtime_test isolation_test thread_pool_test)
cmake -S . -B build-posix -G Ninja --log-level=WARNING -DBACKPLANE_PLAIN_POSIX=ON \
  -DCMAKE_BUILD_TYPE=Unoptimized -DBACKPLANE_WERROR=ON -DBACKPLANE_CUDA=OFF \
  -DBACKPLANE_BUILD_EXAMPLES=OFF -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=0
cmake --build build-posix --parallel "$(nproc)" --target "${tests[@]}"
ctest --test-dir build-posix --parallel "$(nproc)" --output-on-failure \
  -L 'loader_test|isolation_test|lifetime' -E ConformanceKit
