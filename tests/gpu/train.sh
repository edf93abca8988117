#!/bin/bash
# Training on the GPU: parity with PyTorch, accuracy on Fashion-MNIST, and a run that moves between
# the GPU and the CPU.
#
#   tests/gpu/train.sh [BUILD_DIRECTORY [FASHION_MNIST_DIRECTORY]]
#
# It needs the targets backplane_cli, train_driver and train_test, and a Python with PyTorch.
set -euo pipefail
build=${1:-${BACKPLANE_BUILD:-build}}
data=${2:-${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}}
python=${PYTHON:-python3}
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

# train LEAST_ACCURACY ARGUMENT...
train() {
  "$build/bin/backplane" train --data "$data" --output "$scratch/digits.onnx" --json "${@:2}" |
    "$python" -c 'import json, sys
sys.exit(json.load(sys.stdin)["epochs"][-1]["test_accuracy"] < float(sys.argv[1]))' "$1"
}

status=0
check() { "$@" || { echo "FAILED: $*"; status=1; }; }

check "$build/tests/train_test" --gtest_brief=1
check "$python" "$(dirname "$0")/../nn/train/parity.py" "$build"
check train 0.92 --overwrite --device cuda --epochs 10
for precision in tf32 f16 bf16; do check train 0.87 --overwrite --device cuda --precision $precision; done
check train 0.87 --overwrite --device cpu
check train 0.89 --device cuda --resume --epochs 2
check train 0.90 --device cpu --resume --epochs 3
exit $status
