//go:build e2e

// Package e2e tells users' stories through the built binary, each in a lab of its own. Run it with "make e2e".
package e2e

import (
	"fmt"
	"os"
	"testing"

	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

// TestMain says once which program is missing, where every story would say it again.
func TestMain(m *testing.M) {
	for _, program := range []lab.Program{lab.KopsKarpenter, lab.StockKops, lab.Channels, lab.Karpenter, "moto_server", "etcd", "kube-apiserver"} {
		if _, err := program.Path(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
	}
	m.Run()
}
