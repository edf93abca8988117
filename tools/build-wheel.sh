#!/usr/bin/env bash
# Builds a manylinux wheel that has every plugin, into dist/ of the working directory.
#
#   tools/build-wheel.sh [--optional cuda] [--optional vulkan] [--source DIR_OR_URL] [PIP_OPTION...]
#
# It fails if a plugin could not be built, unless that is optional. The wheel is for $PYTHON and, from
# 3.12 on, every later one. It needs a glibc as new as this machine's, so build on an old system.
set -euo pipefail

source=$(cd "$(dirname "$0")/.." && pwd)
optional=' '
options=()
while (($#)); do
  case $1 in
    --optional) optional+="${2:?--optional needs cuda or vulkan} "; shift ;;
    --source) source=${2:?--source needs a folder or a URL}; shift ;;
    *) options+=("$1") ;;
  esac
  shift
done
die() { echo "build-wheel.sh: $*" >&2; exit 1; }

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"${PYTHON:-python3}" -m venv "$scratch/tools"
bin=$scratch/tools/bin
"$bin/pip" install --quiet --no-compile 'auditwheel>=6.2' patchelf
"$bin/pip" wheel --no-deps --wheel-dir "$scratch/plain" "${options[@]}" "$source"

"$bin/python" -m zipfile --extract "$scratch"/plain/*.whl "$scratch/contents"
plugins=$scratch/contents/backplane/lib/backplane
wanted=(cpu_generic cuda vulkan)
case $(uname -m) in
  x86_64) wanted+=(cpu_avx2 cpu_avx512) ;;
  aarch64) wanted+=(cpu_neon) ;;
esac
for plugin in "${wanted[@]}"; do
  [[ -f $plugins/libbackplane_$plugin.so || $optional == *" $plugin "* ]] ||
    die "the $plugin plugin was not built; install what it needs, or add --optional $plugin"
done
if [[ -f $plugins/libbackplane_cuda.so ]]; then
  needed=$("$bin/patchelf" --print-needed "$plugins/libbackplane_cuda.so")
  [[ $needed == *libcublasLt.so.13* ]] ||
    die "the extra 'cuda' in pyproject.toml brings CUDA 13's libraries, but the plugin needs: $needed"
fi

# NVIDIA's libraries come from the extra, and Vulkan's loader with the driver.
PATH=$bin:$PATH "$bin/auditwheel" repair --wheel-dir dist "$scratch"/plain/*.whl \
  --exclude 'libcublas*' --exclude 'libcudnn*' --exclude 'libcuda.so*' --exclude 'libvulkan*'
