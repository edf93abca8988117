#!/usr/bin/env bash
# Isolated devices on a real GPU. Run it from the repository's root, with the benchmarks built and
# nothing else on the GPU. An ONNX model, if one is named, is timed too.
set -euo pipefail
build=${BACKPLANE_BUILD:-build}

# The benchmark goes first, because it fails without a GPU where the tests would skip.
"$build/bench/isolation_overhead" cuda "$@"
"$build/tests/isolation_test" --gtest_filter='IsolatedGpu.*'
"$build/bin/backplane" check "$build/lib/backplane/libbackplane_cuda.so" --isolate
