// Command kops-karpenter is kOps with full support for InstanceGroups that Karpenter manages.
package main

import (
	"os"

	"github.com/kops-karpenter/kops-karpenter/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:]))
}
