#!/usr/bin/env bash
# Installs the project outside the checkout in the three ways that users do, and renders both examples with each:
# from a release archive, with "go install" from a git URL, and as a library in another module.
set -euo pipefail
cd "$(dirname "$0")/.."
eval "$(make -s --no-print-directory go-env)"

checkout="$PWD"
module="$(go list -m)"
work="$(mktemp -d)"

# A tag that no other run has used, so that the module cache cannot answer for it.
version="v0.0.1-verify.$(date +%s).$$"
clean() {
  local cache info
  cache="$(go env GOMODCACHE)"
  chmod -R u+w "$cache/$module@$version" 2>/dev/null || true
  rm -rf "$work" "${cache:?}/$module@$version" "$cache/cache/download/$module/@v/$version".*
  # Go also keeps a clone, which would hold the commit made here.
  for info in "$cache"/cache/vcs/*.info; do
    if grep -qs ":https://$module\$" "$info"; then rm -rf "${info%.info}" "${info%.info}".*; fi
  done
}
trap clean EXIT

# renders NAME COMMAND... runs the command on each example, and wants the same objects from every installation.
renders() {
  local name="$1" cloud
  shift
  for cloud in aws gce; do
    "$@" "$work/examples/$cloud.yaml" >"$work/output" 2>"$work/log" || { cat "$work/log" >&2; exit 1; }
    grep -q '^kind: NodePool$' "$work/output"
    grep -v -e '^---$' -e '^#' "$work/output" >"$work/$name-$cloud.out"
    diff "$work/archive-$cloud.out" "$work/$name-$cloud.out"
  done
  echo "ok: $name"
}

VERSION="$version" DIST="$work/dist" PLATFORMS='' hack/dist.sh >/dev/null
mkdir "$work/archive"
tar -C "$work/archive" --strip-components=1 -xzf "$work"/dist/*.tar.gz
cp -R "$work/archive/docs/examples" "$work/examples"

# The repository holds the files as they are now, committed or not.
mkdir "$work/repository"
git ls-files -z --cached --others --exclude-standard | tar --null --ignore-failed-read -T - -cf - | tar -C "$work/repository" -xf -
cd "$work/repository"
git init -q
git add -A
git -c user.name=verify -c user.email=verify@example.com -c commit.gpgsign=false commit -qm "$version"
git tag "$version"
export GOPRIVATE="$module" GIT_ALLOW_PROTOCOL=file:https
export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0="url.file://$work/repository.insteadOf" GIT_CONFIG_VALUE_0="https://$module"

cd "$work"
"$work/archive/kops-karpenter" version | grep -Fx "kops-karpenter version: $version" >/dev/null
renders archive "$work/archive/kops-karpenter" render -f

GOBIN="$work/bin" go install -ldflags=-s "$module/cmd/kops-karpenter@$version"
"$work/bin/kops-karpenter" version | grep -Fx "kops-karpenter version: $version" >/dev/null
renders go-install "$work/bin/kops-karpenter" render -f

mkdir "$work/program"
cd "$work/program"
cp "$checkout/hack/testdata/library/main.go" "$checkout/go.sum" .
go mod init example.com/program 2>/dev/null
go mod edit -require="$module@$version"
go build -mod=mod -ldflags=-s -o program .
renders library "$work/program/program"
