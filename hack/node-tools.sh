#!/usr/bin/env bash
# Makes sure that .tools/node/bin holds what a real node runs beside its kubelet, which comes with the control plane.
# It unpacks Debian's or Ubuntu's packages, which needs no root and installs nothing.
set -euo pipefail
cd "$(dirname "$0")/.."

packages=(containerd runc containernetworking-plugins busybox-static)
programs=(containerd containerd-shim-runc-v2 ctr runc busybox ptp host-local loopback)

fail() {
  echo "$*" >&2
  exit 1
}

[[ $(uname) == Linux ]] || fail "Real nodes need Linux."
mkdir -p .tools/node
bin=$(pwd -P)/.tools/node/bin

missing=()
for program in "${programs[@]}"; do
  [[ -x $bin/$program ]] || missing+=("$program")
done
((${#missing[@]})) || exit 0

own_programs="put ${missing[*]} in $bin (busybox must be linked statically)"
command -v apt-get >/dev/null || fail "There is no apt-get to fetch with: $own_programs."

echo "Unpacking ${packages[*]} into $bin" >&2
# On the same file system, so that a program is moved into place whole or not at all.
work=$(mktemp -d "$bin.XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"
mkdir -p lists/partial "$bin"
apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
{ "${apt[@]}" update && "${apt[@]}" download "${packages[@]}"; } || fail "Could not fetch ${packages[*]}: try again, or $own_programs."
for package in ./*.deb; do
  dpkg-deb --extract "$package" files
done
for program in "${missing[@]}"; do
  path=$(find files -type f -perm -u+x -name "$program" -print -quit)
  [[ -n $path ]] || fail "This release's packages lack $program: $own_programs."
  mv "$path" "$bin/"
done
