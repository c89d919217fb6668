#!/usr/bin/env bash
# Rewrites docs/reference/commands.md, and tests/cli/promised.txt: the commands, flags and JSON fields that must not disappear.
# Read the diff. A line that leaves promised.txt breaks someone's script or program.
set -euo pipefail
cd "$(dirname "$0")/.."
eval "$(make -s --no-print-directory go-env)"

go test -vet=off -ldflags=-s -count=1 ./tests/cli -run 'TestCommandReference|TestPromisesAreKept' -update
