#!/usr/bin/env bash
# Rewrites docs/commands.md, and tests/cli/promised.txt: the Go API, flags and JSON fields that must not disappear.
# Read the diff. A line that leaves promised.txt breaks someone's script or program.
set -euo pipefail
cd "$(dirname "$0")/.."
export GOTOOLCHAIN="${GOTOOLCHAIN:-go$(awk '$1 == "go" {print $2}' go.mod)}" CGO_ENABLED=0

go test -vet=off -ldflags=-s -count=1 ./tests/cli -run 'TestCommandReference|TestPromisesAreKept' -update
