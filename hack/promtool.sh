#!/usr/bin/env bash
# Links .tools/promtool, for the tests of the alerts, to the one in CONTROL_PLANE_BIN or on the PATH. Failing that, it
# unpacks Debian's or Ubuntu's, which needs no root and installs nothing. conda-forge's prometheus package lacks it.
set -euo pipefail
cd "$(dirname "$0")/.."

tools=$(pwd -P)/.tools
mkdir -p "$tools"

unpack() (
  work=$(mktemp -d) && trap 'rm -rf "$work"' EXIT && cd "$work" && mkdir -p lists/partial || exit
  apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update || exit
  # Newer releases have split it out.
  "${apt[@]}" download promtool 2>/dev/null || "${apt[@]}" download prometheus || exit
  dpkg-deb --extract ./*.deb files && mv files/usr/bin/promtool "$tools/promtool"
)

if promtool=$(PATH=${CONTROL_PLANE_BIN:+$CONTROL_PLANE_BIN:}$PATH command -v promtool); then
  ln -sf "$promtool" "$tools/promtool"
elif ! command -v apt-get >/dev/null || ! unpack; then
  echo "Put promtool, which comes with Prometheus, on the PATH or in CONTROL_PLANE_BIN." >&2
  exit 1
fi
