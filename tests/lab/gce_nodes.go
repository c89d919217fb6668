package lab

import (
	"cmp"
	"context"

	"github.com/kops-karpenter/kops-karpenter/tests/lab/fakegce"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/node"
)

// gceImageGiB is the size of the lab's images, which a boot disk has unless it asks for more.
const gceImageGiB = 10

func (g *GCE) inspect(ctx context.Context, m machine) (launch, error) {
	vm, err := g.Direct.Instances.Get(fakegce.Project, m.zone, m.name).Context(ctx).Do()
	if err != nil {
		return launch{}, err
	}
	rules, err := g.Direct.ForwardingRules.List(fakegce.Project, m.region).Context(ctx).Do()
	if err != nil {
		return launch{}, err
	}
	found := launch{hardware: node.Machine{CPUs: m.cpus, MemoryMiB: m.memoryMiB, HiddenMemory: node.HiddenOnGCE, RootDiskGiB: gceImageGiB}}
	for _, disk := range vm.Disks {
		if disk.Boot && disk.InitializeParams != nil {
			found.hardware.RootDiskGiB, found.image = cmp.Or(disk.InitializeParams.DiskSizeGb, gceImageGiB), disk.InitializeParams.SourceImage
		}
	}
	for _, rule := range rules.Items {
		if rule.LoadBalancingScheme == "INTERNAL" {
			found.apiAddresses = append(found.apiAddresses, rule.IPAddress)
		}
	}
	return found, nil
}
