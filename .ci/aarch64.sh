#!/usr/bin/env bash
# Cross-compiles for AArch64 and runs the tests under qemu-user. Run it on Debian from the
# repository's root, after build/ is built.
set -euo pipefail

build=$PWD/build-aarch64
libraries=$build/libraries

tools/install-packages.sh ccache g++-aarch64-linux-gnu qemu-user

# Unpacked into the build directory, so that the system gets no second architecture.
if [[ ! -d $libraries ]]; then
  download=$(mktemp -d)
  trap 'rm -rf "$download"' EXIT
  mkdir -p "$download/lists/partial" "$build"
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64
    -o APT::Sandbox::User="$(id -un)" -o Dir::State::Lists="$download/lists"
    -o Dir::State::status=/dev/null -o Dir::Cache="$download")
  "${apt[@]}" update
  (cd "$download" && "${apt[@]}" download libgmock-dev libgtest-dev zlib1g zlib1g-dev)
  for package in "$download"/*.deb; do dpkg-deb -x "$package" "$download/root"; done
  # The link that Debian ships is absolute.
  zlib=$(find "$download/root" -name 'libz.so.1.*')
  ln -sfr "$zlib" "$download/root/usr/lib/aarch64-linux-gnu/libz.so"
  mv "$download/root" "$libraries"
fi
