#!/usr/bin/env bash
# Rewrites the golden files and the generated pages. Read the diff before you commit it.
set -euo pipefail
cd "$(dirname "$0")/.."
export GOTOOLCHAIN=go1.27.3 CGO_ENABLED=0

go test -vet=off -ldflags=-s ./internal/spec/fields -update
go test -vet=off -ldflags=-s ./tests/integration -run '^TestUpdateCluster$' -update
go test -vet=off -ldflags=-s ./internal/ops/migrate -run '^TestConversions$' -update
git status --short
