#!/usr/bin/env bash
# Cross-builds the CUDA plugin for Windows, and vets it under Wine against NVIDIA's real DLLs, which
# are 1 GB to download. Only the driver is a fake. Run it after `make windows`; it needs nvcc 13.
set -euo pipefail

python=${PYTHON:-$PWD/build-python/bin/python}
site=$PWD/build-windows-nvidia
[[ -d $site/nvidia ]] ||
  "$python" -m pip install --quiet --no-compile --platform win_amd64 --only-binary=:all: --no-deps \
    --target "$site" 'nvidia-cuda-runtime==13.*' 'nvidia-cublas==13.*' nvidia-cudnn-cu13
cmake --preset windows --log-level=WARNING -DBACKPLANE_CUDA=ON -DBACKPLANE_NVIDIA_DLLS="$site" "$@"
cmake --build build-windows --parallel "${JOBS:-$(nproc)}" --target backplane_audit loader_test
tools/wine.sh --start
BACKPLANE_NVIDIA_DLLS=Z:$site tools/wine.sh build-windows/bin/loader_test.exe \
  --gtest_filter='NvidiasDlls.*'
