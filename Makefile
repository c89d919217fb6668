# One set of build flags for every target: each further set would compile kOps again.
export GOTOOLCHAIN := go1.27.3
export CGO_ENABLED := 0
# No binary keeps debug information, so none is made. Without its paths, one checkout can use what another has compiled.
export GOFLAGS := $(shell go env GOFLAGS) -trimpath -gcflags=all=-dwarf=false

GO_BUILD := go build -ldflags=-s

.PHONY: build
build: ## Build bin/kops-karpenter
	$(GO_BUILD) -o bin/ ./cmd/kops-karpenter

.PHONY: test
test: ## Run the tests that need nothing but Go
	go test -vet=off -ldflags=-s -timeout=20m ./...

# The packages that start goroutines.
CONCURRENT = $(sort $(dir $(shell grep -rlE --include='*.go' --exclude='*_test.go' '^[[:space:]]+go [a-z]|\.Go\b' ./internal ./pkg ./upup)))

# Without optimization, compiling kOps again takes much less time.
RACE_FLAGS := -race -gcflags='all=-N -l -dwarf=false'
GO_RACE := CGO_ENABLED=1 go test $(RACE_FLAGS) -vet=off -ldflags=-s -timeout=30m

.PHONY: race-compile
race-compile:
	CGO_ENABLED=1 go build $(RACE_FLAGS) $(CONCURRENT)

.PHONY: race
race: ## Test the packages that start goroutines under the race detector; this needs a C compiler, and compiles kOps anew
	$(GO_RACE) $(CONCURRENT)
	$(GO_RACE) -run='Stalled|PauseActs|Evacuation|Validate' ./internal/ops

.PHONY: demo
demo: build ## Apply both example clusters on the simulated cloud
	bin/kops-karpenter simulate -f docs/examples/aws.yaml
	bin/kops-karpenter simulate -f docs/examples/gce.yaml

.PHONY: peers
peers: ## Build stock kops, channels, kops-controller and Karpenter's controllers into bin/
	$(GO_BUILD) -o bin/ $$(go list tool | grep -v /nodeup) ./tests/lab/gcecontroller

.PHONY: e2e
e2e: build peers ## Run the stories against real servers on loopback; RUN=regexp picks some, and V=1 shows each step
	path=$$(hack/install-lab.sh) && PATH=$$path go test -tags=e2e -vet=off -ldflags=-s -count=1 $(if $(V),-v) -parallel=2 -timeout=40m \
		-run='$(RUN)' -exec='$(CURDIR)/hack/loopback-only.sh' ./tests/e2e

.PHONY: e2e-boot
e2e-boot: build peers ## Boot a real node under QEMU for an instance that Karpenter launched, and roll it
	$(GO_BUILD) -o bin/ k8s.io/kops/cmd/nodeup
	path=$$(hack/install-lab.sh) && guest=$$(hack/install-guest.sh) && PATH=$$path LAB_GUEST=$$guest LAB_PATIENCE=15m \
		go test -tags=e2e -vet=off -ldflags=-s -count=1 -v -timeout=1h -exec='$(CURDIR)/hack/loopback-only.sh' ./tests/boot

.PHONY: prove-forecast
prove-forecast: build peers ## Compare 32 forecasts with what Karpenter and kube-scheduler then do; CASES and SEED pick others
	path=$$(hack/install-lab.sh) && PATH=$$path LAB_PATIENCE=20m go test -tags=e2e -vet=off -ldflags=-s -count=1 -v -timeout=40m \
		-run='^TestForecast$$' -exec='$(CURDIR)/hack/loopback-only.sh' ./tests/e2e -forecast-cases=$(or $(CASES),32) $(if $(SEED),-forecast-seed=$(SEED))

.PHONY: prove-capacity
prove-capacity: build peers ## Update a cluster of the first release, then roll a group at its cap and one in two zones; LAB_FIRST_RELEASE may name that release's binary
	path=$$(hack/install-lab.sh) && PATH=$$path go test -tags=e2e -vet=off -ldflags=-s -count=1 -v -timeout=20m \
		-run='^TestRevisionsAndCapacity$$' -exec='$(CURDIR)/hack/loopback-only.sh' ./tests/e2e -prove-capacity

.PHONY: bench-forecast
bench-forecast: ## Measure a forecast with 100 and 1,000 nodes
	go test -vet=off -ldflags=-s -run='^$$' -bench=Forecast -benchtime=1x ./internal/forecast

CLOUD ?= aws

.PHONY: lab-shell
lab-shell:
	$(GO_BUILD) -o bin/lab-shell ./tests/lab/shell

.PHONY: lab
lab: build peers lab-shell ## Open a shell on a running cluster that needs no account; CLOUD=gce picks the other cloud
	@path=$$(hack/install-lab.sh kubectl) && PATH=$$path exec hack/loopback-only.sh bin/lab-shell -cloud='$(CLOUD)'

.PHONY: e2e-lab
e2e-lab: build peers ## Type the README's tour into the shell of "make lab", on both clouds
	path=$$(hack/install-lab.sh kubectl) && PATH=$$path go test -tags=e2e -vet=off -ldflags=-s -count=1 $(if $(V),-v) -timeout=20m \
		-exec='$(CURDIR)/hack/loopback-only.sh' ./tests/lab/shell

.PHONY: bench
bench: build peers ## Compare with stock kOps against moto, and with the release that LAB_FIRST_RELEASE names; RUN=Medians runs only the close targets, and SIZES=1,10 picks the sizes of the rest
	path=$$(hack/install-lab.sh) && PATH=$$path LAB_PATIENCE=30m go test -tags=e2e -vet=off -ldflags=-s -run='^$$' -bench='$(or $(RUN),.)' -benchtime=1x \
		-timeout=2h -exec='$(CURDIR)/hack/loopback-only.sh' ./hack/bench $(if $(SIZES),-sizes=$(SIZES))

bin/golangci-lint: hack/tools/go.mod
	cd hack/tools && $(GO_BUILD) -o ../../bin/ tool

.PHONY: lint
lint: bin/golangci-lint ## Lint all code, tests included
	bin/golangci-lint run ./...
	cd hack/chart && ../../bin/golangci-lint run ./...
	cd hack/tools && ../../bin/golangci-lint run ./...

.PHONY: lint-workflow
lint-workflow: ## Check the manual's GitHub Actions workflow with actionlint
	path=$$(hack/install-lab.sh actionlint) && sed -n '/^```yaml$$/,/^```$$/{/^```/!p;}' docs/operate/git.md | PATH=$$path actionlint -

.PHONY: vet
vet: ## Type-check and vet all code
	go build ./...
	go vet -tags=e2e,long ./...
	cd hack/chart && go vet ./...

.PHONY: e2e-rollout
e2e-rollout: build peers ## Run the long stories of bad changes and of commands that overlap; SEED=2 draws other pairs
	path=$$(hack/install-lab.sh) && PATH=$$path LAB_PATIENCE=10m go test -tags=e2e,long -vet=off -ldflags=-s -count=1 $(if $(V),-v) -timeout=2h \
		-run='^Test(BadImageCostsOneNodeOfTen|PauseHaltsDrift|Canary.*|Reshape|StalledRoll|PairsOfCommands)$$' -exec='$(CURDIR)/hack/loopback-only.sh' ./tests/e2e $(if $(SEED),-seed=$(SEED))

.PHONY: e2e-runbooks
e2e-runbooks: build peers ## Run the commands of the manual's runbooks, and check what they lead to
	path=$$(hack/install-lab.sh) && PATH=$$path LAB_PATIENCE=10m go test -tags=e2e,long -vet=off -ldflags=-s -count=1 $(if $(V),-v) -timeout=40m \
		-run='^TestRunbooks$$' -exec='$(CURDIR)/hack/loopback-only.sh' ./tests/e2e

.PHONY: bench-roll
bench-roll: build peers ## Time a rolling update of 30 nodes against Karpenter's own drift; NODES=10 picks another size
	path=$$(hack/install-lab.sh) && PATH=$$path LAB_PATIENCE=30m go test -tags=e2e,long -vet=off -ldflags=-s -run='^$$' -bench=Roll -benchtime=1x \
		-timeout=2h -exec='$(CURDIR)/hack/loopback-only.sh' ./tests/e2e $(if $(NODES),-nodes=$(NODES))

.PHONY: bench-controller
bench-controller: build peers ## Measure the controller with 300 groups and 5,000 nodes
	path=$$(hack/install-lab.sh) && PATH=$$path LAB_PATIENCE=30m go test -tags=e2e -vet=off -ldflags=-s -run='^$$' -bench=Controller -benchtime=1x \
		-timeout=1h -exec='$(CURDIR)/hack/loopback-only.sh' ./tests/e2e

# Each architecture but this machine's compiles kOps anew.
ARCHS ?= amd64 arm64

.PHONY: image
image: ## Build the controller's OCI image into dist/image; with IMAGE=REFERENCE, push it too
	for arch in $(ARCHS); do GOOS=linux GOARCH=$$arch $(GO_BUILD) -o dist/linux-$$arch/ ./cmd/kops-karpenter || exit; done
	go run ./hack/image -out dist/image -push '$(IMAGE)' $(ARCHS:%=dist/linux-%/kops-karpenter)

.PHONY: chart
chart: ## Build bin/chart, which turns a provider's Helm chart into a controller manifest
	cd hack/chart && $(GO_BUILD) -o ../../bin/ .

.PHONY: test-chart
test-chart: ## Test bin/chart, which is a module of its own
	cd hack/chart && go test -ldflags=-s ./...

.PHONY: dist
dist: ## Build release archives into dist/; VERSION and PLATFORMS="linux/amd64 darwin/arm64" choose which
	hack/dist.sh

.PHONY: verify-install
verify-install: ## Install from an archive, by go install and as a library, and render the examples with each
	hack/verify-install.sh

# The scripts in hack/ take the build flags from here.
.PHONY: go-env
go-env:
	@echo "export GOTOOLCHAIN=$(GOTOOLCHAIN) CGO_ENABLED=$(CGO_ENABLED) GOFLAGS='$(GOFLAGS)'"

.PHONY: help
help: ## List the targets
	@awk -F':.*## ' '/^[a-z0-9-]+:.*## / {printf "%-16s %s\n", $$1, $$2}' $(MAKEFILE_LIST)
