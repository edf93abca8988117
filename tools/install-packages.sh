#!/usr/bin/env bash
# Installs those of the named Debian or Ubuntu packages that are missing, and says so first.
set -euo pipefail

if ! command -v dpkg-query >/dev/null; then
  echo "This is neither Debian nor Ubuntu. Install what stands for these packages: $*"
  exit 0
fi

missing=()
for package in "$@"; do
  state=$(dpkg-query --show --showformat '${db:Status-Status}' "$package" 2>/dev/null || true)
  [[ $state == installed* ]] || missing+=("$package")
done
((${#missing[@]})) || exit 0

echo "Installing missing packages with apt-get: ${missing[*]}"
as_root=()
((EUID == 0)) || as_root=(sudo)
"${as_root[@]}" apt-get update --quiet
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install --quiet --yes --no-install-recommends "${missing[@]}"
