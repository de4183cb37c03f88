#!/usr/bin/env bash
# Installs the controller and kubectl-repair into the given folder as a user would: with `go install ...@version`, from
# a git URL, outside the checkout. The URL leads to a snapshot of the working tree, and the dependencies come from the
# local module cache, so nothing is downloaded. Run it through `make test-install`.
set -euo pipefail
mkdir -p "$1"
bin=$(cd "$1" && pwd -P)
cd "$(dirname "$0")/.."

module=$(go list -m)
go=$(go env GOROOT)/bin/go
downloads=$(go env GOMODCACHE)/cache/download
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

export GIT_CONFIG_GLOBAL=$work/gitconfig GIT_CONFIG_NOSYSTEM=1 GIT_ALLOW_PROTOCOL=file
git config --global "url.file://$work/origin.insteadOf" "https://$module"
git config --global user.name test
git config --global user.email test@example.com
git init --quiet --bare "$work/origin"
snapshot() { git --git-dir="$work/origin" --work-tree=. "$@"; }
snapshot add .
snapshot commit --quiet --message snapshot
snapshot tag v0.0.1

cd "$work"
GOPATH=$work/go GOMODCACHE=$work/go/pkg/mod GOBIN=$bin GOTOOLCHAIN=local GOPROXY=file://$downloads GOPRIVATE=$module GOSUMDB=off \
  "$go" install -modcacherw "$module/cmd/controller@v0.0.1" "$module/cmd/kubectl-repair@v0.0.1"
