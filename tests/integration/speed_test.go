package integration

import (
	"fmt"
	"strings"
	"testing"
)

// BenchmarkRender is for profiles: it runs all that an update does for 1,000 groups, short of talking to a cloud.
func BenchmarkRender(b *testing.B) {
	var groups strings.Builder
	for i := range 1000 {
		fmt.Fprintf(&groups, "---\n{apiVersion: kops.k8s.io/v1alpha2, kind: InstanceGroup, metadata: {name: g%d}, spec: {role: Node, manager: Karpenter,"+
			" image: ami-0aaaaaaaaaaaaaaa1, machineType: m5.large, subnets: [a], nodeLabels: {team: t%[1]d}}}\n", i)
	}
	for b.Loop() {
		if _, err := renderExampleWith(b, "aws", "spec:", groups.String()); err != nil {
			b.Fatal(err)
		}
	}
}
