#!/usr/bin/env bash
# Rewrites the golden files and the generated pages. Read the diff before you commit it.
set -euo pipefail
cd "$(dirname "$0")/.."
eval "$(make -s --no-print-directory go-env)"

go test -vet=off -ldflags=-s ./pkg/provider -update
go test -vet=off -ldflags=-s ./tests/integration -run '^TestUpdateCluster$' -update
go test -vet=off -ldflags=-s ./internal/migrate -run '^TestConversions$' -update
go test -vet=off -ldflags=-s ./internal/forecast -update
git status --short
