#!/usr/bin/env bash
# Tries each way of installing and linking Backplane, from outside the checkout. Run it from the
# repository's root, after build/ is built.
set -euo pipefail

root=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
unset "${!BACKPLANE_@}" LD_LIBRARY_PATH

tools/install-packages.sh ccache dpkg-dev file git pkgconf

step() { echo "== install: $*"; }
fail() { echo "FAILED: $*" >&2; exit 1; }
quietly() { "$@" &>"$work/log" || { cat "$work/log" >&2; fail "$@"; }; }
prints() {
  local wanted=$1 found
  shift
  found=$("$@") || fail "$@"
  [[ $found == *"$wanted"* ]] || fail "$* printed '$found', without '$wanted'"
}
configure() { quietly cmake -G Ninja -S "$work/stranger" -B "$@"; }
# Installs a bundle, moves it, and runs it with the build gone.
try_bundle() {
  quietly cmake --install "$1" --prefix "$work/unmoved" --component application
  rm -rf "$1" "$work/a bundle"
  mv "$work/unmoved" "$work/a bundle"
  prints cpu_generic:0 "$work/a bundle/bin/cpp_host" cpu
  prints own:0 "$work/a bundle/bin/cpp_host" own
}

cp -r tests/install "$work/stranger"
(cd tests && cp --parents core/isolation/{fault.hpp,fragile_plugin.cpp,relu_on_cpu.c} \
  support/system.hpp "$work/stranger")
cd "$work"

step "a tree that can be moved"
quietly cmake --install "$root/build" --prefix "$work/staged"
prefix=$work/prefix
mv staged "$prefix"
lib=$(dirname "$(find "$prefix" -name libbackplane.so)")
for name in backplane backplane_nn; do
  prints "soname: [lib$name.so." readelf -d "$lib/lib$name.so"
done
if grep -rIlF -e "$root/" -e "$work/staged" "$prefix"; then fail "those files hold absolute paths"; fi
prints '"cpu_generic"' "$prefix/bin/backplane" doctor --json

step "a small core, which needs only the C and C++ runtimes"
strip -o core.so "$lib/libbackplane.so"
size=$(stat -c %s core.so)
((size < 750 * 1024)) || fail "libbackplane.so has $size bytes, past 750 KiB"
if readelf -d core.so | grep NEEDED | grep -vE '\[(lib(c|m|stdc\+\+|gcc_s)\.so|ld-linux)'; then
  fail "libbackplane.so needs those libraries"
fi

step "each header alone, as C99 and as C++17"
strict=(-fsyntax-only -Wall -Wextra -pedantic-errors -Werror "-I$prefix/include"
  '-DBP_PLUGIN_NAME="n"' '-DBP_PLUGIN_VERSION="1"')
compile_each() {
  find "$prefix/include" -name "$1" -print0 |
    xargs -0 -P "$(nproc)" -I{} "${@:2}" "${strict[@]}" -include {} "$work/declaration"
}
echo 'extern int something;' >declaration
compile_each '*.h' cc -std=c99 -x c
compile_each '*.h*' c++ -std=c++17 -x c++

step "pkg-config"
export PKG_CONFIG_PATH=$lib/pkgconfig
read -ra flags <<<"$(pkg-config --cflags --libs backplane)"
cc -std=c99 -Wl,--as-needed stranger/host.c "${flags[@]}" -o c_host
read -ra flags <<<"$(pkg-config --cflags --libs backplane-nn)"
c++ -std=c++17 -Wl,--as-needed stranger/host.cpp "${flags[@]}" -o cpp_host
prints cpu_ env LD_LIBRARY_PATH="$lib" ./c_host cpu
prints cpu_ env LD_LIBRARY_PATH="$lib" ./cpp_host cpu

step "the example plugins and the manual's, dropped into a copy of the installed tree"
cp -r "$root"/examples/plugin_{c,cpp} .
mkdir plugin_manual
# The rest of the manual's code block that starts with the given line.
code_block() { sed -n "\\|^$1\$|,/^\`\`\`\$/{/^\`/!p}" "$root/docs/writing-a-plugin.md"; }
code_block '// negate.cpp' >plugin_manual/negate.cpp
code_block '# CMakeLists.txt' >plugin_manual/CMakeLists.txt
cp -r "$prefix" extended
for example in plugin_c plugin_cpp plugin_manual; do
  quietly cmake -G Ninja -S "$example" -B "$example/build" -DCMAKE_PREFIX_PATH="$prefix"
  quietly cmake --build "$example/build"
  quietly "$prefix/bin/backplane" check "$example"/build/*.so --only '*/float32/1' --only lifecycle
done
explain=(extended/bin/backplane run "$root/examples/demo/classifier.onnx" --device cpu --explain)
cp plugin_c/build/*.so "extended/${lib#"$prefix"}/backplane"
prints relu:0 "${explain[@]}"
cp plugin_cpp/build/*.so "extended/${lib#"$prefix"}/backplane"
prints dense:0 "${explain[@]}"

if [[ $(uname -m) == x86_64 ]]; then
  step "the manual's compiler lines record the features of a file without our headers"
  mkdir plugin_by_hand
  cp plugin_c/relu.c plugin_by_hand
  echo 'void twice(float* x) { for (int i = 0; i < 64; ++i) x[i] *= 2; }' >plugin_by_hand/kernels.c
  (cd plugin_by_hand && code_block '# build.sh' | quietly sh -e)
  doctor=("$prefix/bin/backplane" doctor --plugins plugin_by_hand --json)
  { GLIBC_TUNABLES=glibc.cpu.hwcaps=-AVX2 "${doctor[@]}" || true; } >report.json
  grep -q '"code": "cpu_feature_' report.json || fail "it is not refused without AVX2"
fi

step "find_package, the plugin kit and bundles"
configure c -DONLY_C=ON -DCMAKE_PREFIX_PATH="$prefix"
quietly cmake --build c
prints cpu_ c/c_host cpu
quietly cmake --install c --prefix c_bundle
configure cpp -DCMAKE_PREFIX_PATH="$prefix"
quietly cmake --build cpp
try_bundle cpp
rm -rf "$prefix"
prints cpu_ c_bundle/bin/c_host cpu
prints own:0 "a bundle/bin/cpp_host" own

step "the tarball and the Debian packages"
(cd "$root/build" && quietly cpack -B "$work/packages")
tar -xf packages/*.tar.gz
prints '"cpu_generic"' backplane-*/bin/backplane doctor --json
prints libbackplane_vulkan.so backplane-*/bin/backplane doctor --json
dpkg-deb -x packages/backplane_*.deb system
prints libbackplane_vulkan.so system/usr/bin/backplane doctor --json
dpkg-deb -x packages/backplane-dev_*.deb system
configure debian -DONLY_C=ON -DCMAKE_PREFIX_PATH="$work/system/usr"
quietly cmake --build debian
prints cpu_ debian/c_host cpu
[[ -z $(find system -name '*backplane_cuda*') ]] || fail "the CUDA plugin is in another package"
if [[ -e $root/build/lib/backplane/libbackplane_cuda.so ]]; then
  dpkg-deb -x packages/backplane-cuda_*.deb system
  prints libbackplane_cuda.so system/usr/bin/backplane doctor --json
  prints :0 debian/c_host auto
fi

step "FetchContent and add_subdirectory"
mkdir repository
git -C "$root" ls-files -z --cached --others --exclude-standard |
  tar -C "$root" --null -T - --ignore-failed-read -cf - | tar -C repository -xf -
git -C repository init -q -b main
git -C repository add -A
git -C repository -c user.name=ci -c user.email=ci@example.com commit -qm "A snapshot"
configure fetched -DREPOSITORY="file://$work/repository" -DBACKPLANE_CUDA=OFF
clone=$work/fetched/_deps/backplane-src

# With the place and the flags of the checkout's own build, ccache already holds most objects.
export CCACHE_BASEDIR=$work
mapfile -t as_built < <(cmake -LA -N "$root/build" |
  sed -nE 's/^((CMAKE_BUILD_TYPE|BACKPLANE_WERROR):.*)/-D\1/p')
from_source() {
  configure "$clone/build" "$@" "${as_built[@]}" -DBACKPLANE_CUDA=OFF \
    -DCMAKE_C_COMPILER_LAUNCHER=ccache -DCMAKE_CXX_COMPILER_LAUNCHER=ccache
  [[ ! -e $clone/build/_deps/backplane-build/tests ]] || fail "Backplane's tests joined the project"
  quietly cmake --build "$clone/build" --target cpp_host --parallel "$(nproc)"
  prints cpu_generic:0 "$clone/build/cpp_host" cpu
  try_bundle "$clone/build"
}
from_source -DREPOSITORY="file://$work/repository" -DFETCHCONTENT_SOURCE_DIR_BACKPLANE="$clone"
from_source -DSUBDIRECTORY="$clone"

step passed
