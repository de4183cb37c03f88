#!/usr/bin/env bash
# Runs the programs that make test-nodes has built, in their sandbox. Only this step needs root, so sudo leaves no file
# of root's in the repository or in Go's caches. The arguments go to Ginkgo.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=$(pwd -P)/.tools

fail() {
  echo "$*" >&2
  exit 1
}

[[ -x $CONTROL_PLANE_BIN/kubelet ]] || fail "CONTROL_PLANE_BIN=$CONTROL_PLANE_BIN lacks kubelet, which real nodes need."

root=(env)
if ((EUID != 0)); then
  # Only at a terminal may sudo ask for a password.
  { sudo -n true || { [[ -t 0 ]] && sudo true; }; } 2>/dev/null ||
    fail "Real nodes need root, to make namespaces: run this as root, or as a user who may use sudo. make test needs neither."
  root=(sudo env)
fi

# Ginkgo runs a suite in the folder of its program, and the simulator looks for the repository from there.
"${root[@]}" PATH="$(go env GOROOT)/bin:$PATH" GOMODCACHE="$(go env GOMODCACHE)" GOTOOLCHAIN=local GOPROXY=off \
  CONTROL_PLANE_BIN="$CONTROL_PLANE_BIN" E2E_DUMP="${E2E_DUMP:-}" \
  bin/nodes/sandbox "$tools/node/bin/busybox" bin/nodes/ginkgo "$@" bin/nodes/nodes.test
