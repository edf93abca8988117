#!/bin/bash
# Builds the wheel from a git URL of this working tree, installs it, and runs its tests and its
# example from outside the checkout. It reuses PyTorch and the other test packages of $PYTHON.
set -euo pipefail

root=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

git init -q "$scratch/repository"
snapshot=(git --git-dir "$scratch/repository/.git" --work-tree "$root")
"${snapshot[@]}" add --all
"${snapshot[@]}" -c user.name=CI -c user.email=ci@localhost commit -q -m "The working tree"

cd "$scratch"
python=${PYTHON:-python3}
"$python" -m venv environment
site=$(environment/bin/python -c 'import site; print(site.getsitepackages()[0])')
"$python" -c 'import site; print(*site.getsitepackages(), sep="\n")' > "$site/outer.pth"
environment/bin/pip install -q --no-compile numpy onnx pytest

# With the compiler names, relative paths and flags of build/, ccache has all but the binding.
export CC=${CC:-cc} CXX=${CXX:-c++}
TMPDIR=$scratch CCACHE_BASEDIR=$scratch "$root/tools/build-wheel.sh" --quiet \
  --source "git+file://$scratch/repository" --optional cuda --optional vulkan \
  -C build-dir=build -C cmake.define.BACKPLANE_WERROR=ON -C cmake.define.BACKPLANE_CUDA=OFF
environment/bin/pip install -q dist/backplane_runtime-*manylinux*.whl

environment/bin/backplane doctor --require cpu > /dev/null
environment/bin/python "$root/examples/hosts/classify.py" "$root/examples/demo" | grep '^class 9 on '
test -f "$site/backplane/py.typed" -a -f "$site/backplane/_native.pyi"
environment/bin/python -m pytest -q -rs -p no:cacheprovider "$root/tests/bindings/python"
