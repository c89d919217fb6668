package main

import "github.com/kops-karpenter/kops-karpenter/internal/cli/startup"

// This runs after every other package has initialized.
func init() { startup.Done() }
