#!/bin/bash
# Packs the .NET library with the libraries in build/, and runs its tests and its example from
# outside the checkout. The argument is the number of calls under collection: 1000000 for the soak.
set -euo pipefail

root=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

if ! command -v dotnet > /dev/null; then
  sdk=${XDG_CACHE_HOME:-$HOME/.cache}/backplane-dotnet-sdk
  [ -x "$sdk/lib/dotnet/dotnet" ] || micromamba create -q -y -p "$sdk" -c conda-forge dotnet-sdk=10
  export DOTNET_ROOT=$sdk/lib/dotnet PATH=$sdk/lib/dotnet:$PATH
fi
export DOTNET_CLI_TELEMETRY_OPTOUT=1 DOTNET_NOLOGO=1 DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1
export DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE=1 NUGET_PACKAGES=$scratch/packages
options=(--configuration Release --source "$scratch/feed" --disable-build-servers -warnaserror
         --verbosity quiet -p:NuGetAudit=false)

mkdir "$scratch/feed"
dotnet pack bindings/dotnet "${options[@]}" --artifacts-path "$scratch/artifacts" --output "$scratch/feed"

cp -r tests/bindings/dotnet "$scratch/tests"
cp -r examples/hosts/dotnet "$scratch/example"
cd "$scratch"
dotnet build tests "${options[@]}" --output built
dotnet built/Tests.dll "$@"
dotnet publish example "${options[@]}" --output published
dotnet published/Classify.dll "$root/examples/demo" | grep '^class 9 on '
