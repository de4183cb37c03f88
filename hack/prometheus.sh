#!/usr/bin/env bash
# Links .tools/prometheus or .tools/promtool, whichever is named, to the one in CONTROL_PLANE_BIN or on the PATH. Failing
# that, it unpacks Debian's or Ubuntu's, which needs no root and installs nothing. conda-forge's package lacks promtool.
set -euo pipefail
cd "$(dirname "$0")/.."

program=$1
tools=$(pwd -P)/.tools
mkdir -p "$tools"

unpack() (
  work=$(mktemp -d) && trap 'rm -rf "$work"' EXIT && cd "$work" && mkdir -p lists/partial || exit
  apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update || exit
  # Newer releases have split promtool out.
  "${apt[@]}" download "$program" 2>/dev/null || "${apt[@]}" download prometheus || exit
  dpkg-deb --extract ./*.deb files && mv "files/usr/bin/$program" "$tools/$program"
)

if found=$(PATH=${CONTROL_PLANE_BIN:+$CONTROL_PLANE_BIN:}$PATH command -v "$program"); then
  ln -sf "$found" "$tools/$program"
elif ! command -v apt-get >/dev/null || ! unpack; then
  echo "Put $program, which comes with Prometheus, on the PATH or in CONTROL_PLANE_BIN." >&2
  exit 1
fi
