# One set of build flags for every target: each further set would compile kOps again.
export GOTOOLCHAIN := go1.27.3
export CGO_ENABLED := 0
# No binary keeps debug information, so none is made. Without its paths, one checkout can use what another has compiled.
export GOFLAGS := $(shell go env GOFLAGS) -trimpath -gcflags=all=-dwarf=false

GO_BUILD := go build -ldflags=-s
GO_TEST := go test -vet=off -ldflags=-s
# The lab's tests run with its servers on the PATH, and with no network but loopback.
LAB_TEST = $(GO_TEST) -count=1 $(if $(V),-v) -exec='$(CURDIR)/hack/loopback-only.sh'

.PHONY: build test race demo peers e2e e2e-long bench lab lint vet image chart dist verify-install go-env help

build: ## Build bin/kops-karpenter
	$(GO_BUILD) -o bin/ ./cmd/kops-karpenter

test: ## Run the tests that need nothing but Go
	$(GO_TEST) -timeout=20m ./...

# The packages that start goroutines.
CONCURRENT = $(sort $(dir $(shell grep -rlE --include='*.go' --exclude='*_test.go' '^[[:space:]]+go [a-z]|\.Go\b' ./internal ./pkg ./upup)))
# Of internal/nodes, the tests in which goroutines meet. The others would take many minutes.
CONCURRENT_NODES := Stalled|PauseActs|Evacuation|Validate
# Without optimization, compiling kOps again takes much less time.
GO_RACE := CGO_ENABLED=1 $(GO_TEST) -race -gcflags='all=-N -l -dwarf=false' -timeout=30m

race: ## Test the packages that start goroutines under the race detector; this needs a C compiler, and compiles kOps anew
	$(GO_RACE) -run='$(RUN)' $(filter-out ./internal/nodes/,$(CONCURRENT))
	$(GO_RACE) -run='$(or $(RUN),$(CONCURRENT_NODES))' ./internal/nodes

demo: build ## Apply both example clusters on the simulated cloud
	bin/kops-karpenter simulate -f docs/examples/aws.yaml
	bin/kops-karpenter simulate -f docs/examples/gce.yaml

# Stock kops, channels, kops-controller and Karpenter's controllers, which the lab runs beside ours.
peers: build
	$(GO_BUILD) -o bin/ $$(go list tool | grep -v /nodeup) ./tests/lab/gcecontroller

e2e: peers ## Run the stories against real servers on loopback; RUN=regexp picks some, and V=1 shows each step
	path=$$(hack/install-lab.sh) && PATH=$$path $(LAB_TEST) -tags=e2e -parallel=3 -timeout=40m -run='$(RUN)' ./tests/e2e

# The stories in files with the build tag "long", and longer runs of the two tests of forecasts.
LONG = $(or $(RUN),^($(shell grep -l '^//go:build.* long' tests/e2e/*.go | xargs grep -ho '^func Test\w*' | cut -c6- | tr '\n' '|')TestForecast|TestForecastAgreesWithScheduler|TestTour|TestARealNodeBoots)$$)

e2e-long: peers ## Run the stories that are too long for CI; RUN=regexp picks some, and ARGS=-seed=2 passes flags to them
	path=$$(hack/install-lab.sh) && PATH=$$path LAB_PATIENCE=20m $(LAB_TEST) -tags=e2e,long -timeout=3h -run='$(LONG)' ./tests/e2e -forecast-cases=32 -scheduler-cases=250 $(ARGS)
	path=$$(hack/install-lab.sh kubectl) && PATH=$$path $(LAB_TEST) -tags=e2e -timeout=20m -run='$(LONG)' ./tests/lab/shell
	if echo TestARealNodeBoots | grep -qE '$(LONG)'; then \
		$(GO_BUILD) -o bin/ k8s.io/kops/cmd/nodeup && path=$$(hack/install-lab.sh) && guest=$$(hack/install-guest.sh) && \
		PATH=$$path LAB_GUEST=$$guest LAB_PATIENCE=15m $(LAB_TEST) -tags=e2e -timeout=1h ./tests/boot; \
	fi

bench: peers ## Run the benchmarks; RUN picks among Wait, Medians, AgainstStock, Forecast, Status, Roll and Controller
	path=$$(hack/install-lab.sh) && PATH=$$path LAB_PATIENCE=30m $(LAB_TEST) -tags=e2e,long -p=1 -timeout=4h -run='^$$' -bench='$(or $(RUN),.)' -benchtime=1x \
		./internal/forecast ./internal/live ./tests/e2e ./hack/bench

CLOUD ?= aws

lab: peers ## Open a shell on a running cluster that needs no account; CLOUD=gce picks the other cloud
	$(GO_BUILD) -o bin/lab-shell ./tests/lab/shell
	@path=$$(hack/install-lab.sh kubectl) && PATH=$$path exec hack/loopback-only.sh bin/lab-shell -cloud='$(CLOUD)'

bin/golangci-lint: hack/tools/go.mod
	cd hack/tools && $(GO_BUILD) -o ../../bin/ tool

lint: bin/golangci-lint ## Lint all code, tests included, and the manual's GitHub Actions workflows
	bin/golangci-lint run ./...
	cd hack/chart && ../../bin/golangci-lint run ./...
	path=$$(hack/install-lab.sh actionlint) && PATH=$$path actionlint docs/examples/workflows/*.yaml

vet: ## Type-check and vet all code
	go build ./...
	go vet -tags=e2e,long ./...
	go vet -tags=e2e ./tests/e2e
	cd hack/chart && go vet ./...

# Each architecture but this machine's compiles kOps anew.
ARCHS ?= amd64 arm64

image: ## Build the controller's OCI image into dist/image; with IMAGE=REFERENCE, push it too
	for arch in $(ARCHS); do GOOS=linux GOARCH=$$arch $(GO_BUILD) -o dist/linux-$$arch/ ./cmd/kops-karpenter || exit; done
	go run ./hack/image -out dist/image -push '$(IMAGE)' $(ARCHS:%=dist/linux-%/kops-karpenter)

chart: ## Test and build bin/chart, which turns a provider's Helm chart into a controller manifest
	cd hack/chart && $(GO_TEST) ./... && $(GO_BUILD) -o ../../bin/ .

dist: ## Build release archives into dist/; VERSION and PLATFORMS="linux/amd64 darwin/arm64" choose which
	hack/dist.sh

verify-install: ## Install from an archive, by go install and as a library, and render the examples with each
	hack/verify-install.sh

# The scripts in hack/ take the build flags from here.
go-env:
	@echo "export GOTOOLCHAIN=$(GOTOOLCHAIN) CGO_ENABLED=$(CGO_ENABLED) GOFLAGS='$(GOFLAGS)'"

help: ## List the targets
	@awk -F':.*## ' '/^[a-z0-9-]+:.*## / {printf "%-16s %s\n", $$1, $$2}' $(MAKEFILE_LIST)
