#!/usr/bin/env bash
# Makes sure that the programs which the simulator and the tests run are there. A CONTROL_PLANE_BIN of the user's own
# is only checked; otherwise they are fetched from conda-forge into .tools/cp.
set -euo pipefail

programs=(etcd kube-apiserver kube-controller-manager kube-scheduler kubectl helm)
packages=(kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd kubernetes-helm)

prefix=$(cd "$(dirname "$0")/.." && pwd -P)/.tools/cp
bin=${CONTROL_PLANE_BIN:-$prefix/bin}
# An interrupted fetch can leave every program in place and one of them cut short. This file outlives such a fetch.
unfinished=$prefix.unfinished

fail() {
  echo "$*" >&2
  exit 1
}

missing() {
  local program absent=()
  for program in "${programs[@]}"; do
    [[ -f $bin/$program && -x $bin/$program ]] || absent+=("$program")
  done
  echo "${absent[*]:-}"
}

if [[ $bin != "$prefix/bin" && ! $bin -ef $prefix/bin ]]; then
  [[ -z $(missing) ]] || fail "CONTROL_PLANE_BIN=$bin lacks $(missing): add what is missing, or unset it to fetch from conda-forge."
  exit 0
fi
[[ -n $(missing) || -e $unfinished ]] || exit 0

own_programs="set CONTROL_PLANE_BIN to a folder that holds ${programs[*]}"
installer=$(command -v micromamba || command -v mamba || command -v conda) ||
  fail "Install micromamba, mamba or conda, or $own_programs."

echo "Fetching the control plane from conda-forge into $prefix" >&2
mkdir -p "$(dirname "$prefix")"
touch "$unfinished"
rm -rf "$prefix"
"$installer" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${packages[@]}" ||
  fail "Could not fetch ${packages[*]} from conda-forge: try again, or $own_programs."
[[ -z $(missing) ]] || fail "conda-forge's packages for this platform lack $(missing): $own_programs."
rm "$unfinished"
