package main

import (
	"github.com/kops-karpenter/kops-karpenter/internal/cli/startup"
	"github.com/kops-karpenter/kops-karpenter/internal/knownhashes"
)

// This runs after every other package has initialized.
func init() {
	startup.Done()
	knownhashes.Allow()
}
