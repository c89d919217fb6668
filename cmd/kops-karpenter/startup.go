package main

import "github.com/kops-karpenter/kops-karpenter/internal/startup"

// This runs after every other package has initialized.
func init() { startup.Done() }
