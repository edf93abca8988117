#!/bin/bash
# What a GPU server's processor can show and a small machine cannot: cpu_avx512, its bfloat16
# products, and scaling over many cores.
#
#   tests/gpu/cpu.sh [BUILD]
#
# Models are timed if BACKPLANE_MODELS names a directory from tests/models/export.py.
set -eu
build=${1:-${BACKPLANE_BUILD:-build}}
backplane=$build/bin/backplane

"$backplane" doctor --device cpu_avx512 --require cpu_avx512 >/dev/null
"$backplane" check "$build/lib/backplane/libbackplane_cpu_avx512.so"
"$build/tests/cpu_test" --gtest_brief=1 --gtest_filter='*cpu_avx512'

[[ -n ${BACKPLANE_MODELS:-} ]] || exit 0
for model in resnet50 board mobilenet_v3; do
  for setting in "1 f32" "4 f32" "$(nproc) f32" "1 bf16"; do
    read -r threads precision <<<"$setting"
    "$backplane" bench "$BACKPLANE_MODELS/$model.onnx" --device cpu_avx512 \
      --seconds 0.5 --threads "$threads" --precision "$precision"
  done
done
