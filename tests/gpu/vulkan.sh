#!/bin/bash
# The Vulkan plugin on a real GPU: conformance, its own tests, ONNX's cases and a training run.
#
#   tests/gpu/vulkan.sh [BUILD_DIRECTORY [FASHION_MNIST_DIRECTORY]]
#
# BACKPLANE_ONNX_TESTS and BACKPLANE_MODELS are as for run.sh.
set -euo pipefail
build=${1:-${BACKPLANE_BUILD:-build}}
data=${2:-${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}}
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

holds() { "${PYTHON:-python3}" -c "import json, sys; it = json.load(sys.stdin); sys.exit(not ($1))"; }

"$build/bin/backplane" doctor --json --require vulkan |
  holds 'it["machine"]["vulkan"]["devices"][0]["type"] != "software"' || {
  echo "FAILED: Vulkan has no usable GPU here"
  exit 1
}

train() {
  "$build/bin/backplane" train --device vulkan --data "$data" --output "$scratch/digits.onnx" --json |
    holds 'it["epochs"][-1]["test_accuracy"] >= 0.87'
}

status=0
check() { "$@" || { echo "FAILED: $*"; status=1; }; }

check "$build/bin/backplane" check "$build/lib/backplane/libbackplane_vulkan.so"
check "$build/tests/vulkan_test" --gtest_brief=1
check "$build/tests/vulkan_stack_test" --gtest_brief=1 --gtest_filter='VulkanHost.*'
BACKPLANE_TEST_DEVICE=vulkan check "$build/tests/onnx_test" --gtest_brief=1 --gtest_filter='*vulkan'
check train
exit $status
