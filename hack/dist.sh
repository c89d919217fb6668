#!/usr/bin/env bash
# Builds a release archive for each platform into dist/, with their checksums.
#
#   VERSION    the release's version (default: from git)
#   PLATFORMS  such as "linux/amd64 darwin/arm64" (default: this machine's). Each compiles kOps anew.
#   DIST       the output folder
set -euo pipefail
cd "$(dirname "$0")/.."
eval "$(make -s --no-print-directory go-env)"

version="${VERSION:-$(git describe --tags --always --dirty 2>/dev/null || echo unknown)}"
mkdir -p "${DIST:=dist}"
dist="$(cd "$DIST" && pwd)"
stage="$(mktemp -d)"
trap 'rm -rf "$stage"' EXIT

archives=()
for platform in ${PLATFORMS:-$(go env GOOS)/$(go env GOARCH)}; do
  name="kops-karpenter_${version}_${platform/\//_}"
  mkdir "$stage/$name"
  GOOS="${platform%/*}" GOARCH="${platform#*/}" go build -o "$stage/$name/" \
    -ldflags="-s -X $(go list -m)/internal/cli.releaseVersion=$version" ./cmd/kops-karpenter
  cp -R LICENSE README.md CHANGELOG.md docs "$stage/$name/"
  tar -C "$stage" -czf "$dist/$name.tar.gz" "$name"
  archives+=("$name.tar.gz")
  echo "$DIST/$name.tar.gz"
done

cd "$dist"
if command -v sha256sum >/dev/null; then
  sha256sum "${archives[@]}" >SHA256SUMS
else
  shasum -a 256 "${archives[@]}" >SHA256SUMS
fi
