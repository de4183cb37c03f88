#!/usr/bin/env bash
# Links .tools/moto_server, an EC2 emulator that the simulator is checked against, to a pinned release from conda-forge.
# With no installer, it takes the one in CONTROL_PLANE_BIN or on the PATH. The link comes last, so a fetch that is cut
# short is made again.
set -euo pipefail
cd "$(dirname "$0")/.."

package=moto=5.1.22
mkdir -p .tools
tools=$(cd .tools && pwd -P)

if installer=$(command -v micromamba || command -v mamba || command -v conda); then
  echo "Fetching $package from conda-forge into $tools/moto" >&2
  rm -rf "$tools/moto"
  "$installer" create --yes --quiet --prefix "$tools/moto" --override-channels --channel conda-forge "$package"
  server=$tools/moto/bin/moto_server
elif ! server=$(PATH=${CONTROL_PLANE_BIN:+$CONTROL_PLANE_BIN:}$PATH command -v moto_server); then
  echo "Install micromamba, mamba or conda, or put moto_server on the PATH or in CONTROL_PLANE_BIN." >&2
  exit 1
fi
ln -sf "$server" "$tools/moto_server"
