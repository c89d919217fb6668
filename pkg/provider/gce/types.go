package gce

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// ReservedMilliCPU is what the provider takes off every type, for GKE's kube-proxy.
const ReservedMilliCPU = 100

const familyLabel = apiGroup + "/instance-family"

func families() []string {
	return strings.Fields("a2 a3 a4 a4x c2 c2d c3 c3d c4 c4a c4d c4n e2 f1 g1 g2 g4 h3 h4d m1 m2 m3 m4 n1 n2 n2d n4 n4a n4d t2a t2d x4 z3")
}

// checkTypes reports the listed types that the provider cannot launch, or does not count right.
func checkTypes(g *provider.Group) {
	for _, name := range slices.Sorted(maps.Keys(g.MachineTypes)) {
		if family, _, _ := strings.Cut(name, "-"); slices.Contains([]string{"a4", "a4x", "h4d", "x4"}, family) {
			g.Report.Warning("spec.machineType", "the GCP provider launches only types that it has a price for, and its table has none for "+name, "Use another type, or an ordinary group")
		}
		if gpus := builtInAccelerator(name).AcceleratorCount; gpus > 1 {
			g.Report.Warning("spec.machineType", fmt.Sprintf("the GCP provider counts the %d GPUs of %s as one, so it launches a node for each pod that asks for one, and none for a pod that asks for more", gpus, name),
				"Give the group a minSize, so that its nodes run whatever the pods ask for")
		}
	}
}

func naming() provider.TypeNaming {
	return provider.TypeNaming{
		Known:            families,
		Describe:         describeType,
		SharedCore:       []string{"e2-medium", "e2-micro", "e2-small", "f1-micro", "g1-small"},
		ReservedMilliCPU: ReservedMilliCPU,
	}
}

func describeType(name string) provider.Type {
	family, _, isType := strings.Cut(name, "-")
	t := provider.Type{
		Name: name, GPU: slices.Contains([]string{"a2", "a3", "a4", "a4x", "g2", "g4"}, family),
		Labels: map[string]string{familyLabel: family, corev1.LabelArchStable: karpv1.ArchitectureAmd64},
	}
	if isType {
		t.Labels[corev1.LabelInstanceTypeStable] = name
	}
	if slices.Contains([]string{"a4x", "c4a", "n4a", "t2a"}, family) {
		t.Labels[corev1.LabelArchStable] = karpv1.ArchitectureArm64
	}
	categories, known := bootCategories(name)
	if !known {
		// The name of a new family tells nothing more.
		delete(t.Labels, corev1.LabelArchStable)
		return t
	}
	for _, category := range []string{pdStandard, pdBalanced, pdSSD, hyperdiskBalanced} {
		if !slices.Contains(categories, category) {
			t.Labels[diskTypeLabelPrefix+category] = ""
		}
	}
	if !t.GPU {
		for _, key := range []string{apiGroup + "/instance-gpu-count", apiGroup + "/instance-gpu-name", "cloud.google.com/gke-accelerator"} {
			t.Labels[key] = ""
		}
	}
	return t
}

// Offers implements provider.Seller. It leaves the types that groups list to MachineType.
func (c *Catalog) Offers(ctx context.Context, names []string) (map[string]provider.Offer, error) {
	if len(names) > 0 {
		return nil, nil
	}
	sold, err := c.MachineTypes(ctx, "")
	return lo.MapValues(sold, func(t SoldType, _ string) provider.Offer {
		return provider.Offer{Zones: t.Zones, CPUs: t.GuestCpus, MemoryMiB: t.MemoryMb}
	}), err
}
