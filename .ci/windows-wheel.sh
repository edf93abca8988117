#!/usr/bin/env bash
# Cross-builds the Python wheel for Windows into build-windows/packages, installs it under Wine, and
# uses it. Run it after `make windows`. It needs micromamba, and PYTHON with .ci/requirements.txt.
set -euo pipefail

python=${PYTHON:-$PWD/build-python/bin/python}
windows_python=$PWD/build-windows-python
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

[[ -f $windows_python/python.exe ]] ||
  micromamba create -q -y --platform win-64 -p "$windows_python" -c conda-forge python=3.12
cmake --preset windows --log-level=WARNING -DBACKPLANE_BUILD_PYTHON=ON \
  -DPython_EXECUTABLE="$python" -DBACKPLANE_WINDOWS_PYTHON="$windows_python"
cmake --build build-windows --parallel "${JOBS:-$(nproc)}" --target backplane_python backplane_cli

tree=$scratch/tree
cmake --install build-windows --component python --prefix "$tree" >/dev/null
find "$tree" \( -name '*.dll' -o -name '*.exe' -o -name '*.pyd' \) -exec x86_64-w64-mingw32-strip {} +
(cd bindings/python && git ls-files -z backplane | xargs -0 cp --parents -t "$tree")
"$python" -c 'import sys, scikit_build_core.build as b; b.prepare_metadata_for_build_wheel(sys.argv[1])' \
  "$tree" >/dev/null
printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: cp312-abi3-win_amd64\n' \
  >"$(echo "$tree"/*.dist-info)/WHEEL"
"$python" -m pip install --quiet --target "$scratch/tools" wheel
mkdir -p build-windows/packages
PYTHONPATH=$scratch/tools "$python" -m wheel pack "$tree" --dest-dir build-windows/packages

"$python" -m pip install --quiet --no-compile --platform win_amd64 --python-version 3.12 \
  --only-binary=:all: --target "$scratch/site" build-windows/packages/*.whl
tools/wine.sh --start
# NumPy needs Microsoft's C library, which comes with this Python, and Wine's WMI would abort it.
WINEDLLOVERRIDES='ucrtbase=n,b;wbemprox=d' PYTHONPATH=Z:$scratch/site \
  tools/wine.sh "$windows_python/python.exe" tests/install/wheel_on_windows.py </dev/null 2>&1 | cat
