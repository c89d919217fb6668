package gce

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

func naming() provider.TypeNaming {
	return provider.TypeNaming{
		Known: func() []string {
			return strings.Fields("a2 a3 a4 a4x c2 c2d c3 c3d c4 c4a c4d e2 f1 g1 g2 g4 h3 h4d m1 m2 m3 m4 n1 n2 n2d n4 n4a n4d t2a t2d x4 z3")
		},
		Describe:   describeType,
		SharedCore: []string{"e2-medium", "e2-micro", "e2-small", "f1-micro", "g1-small"},
		// This is for GKE's kube-proxy.
		ReservedMilliCPU: 100,
	}
}

func describeType(name string) provider.Type {
	family, _, isType := strings.Cut(name, "-")
	t := provider.Type{
		Name: name, GPU: slices.Contains([]string{"a2", "a3", "a4", "a4x", "g2", "g4"}, family),
		Labels: map[string]string{apiGroup + "/instance-family": family, corev1.LabelArchStable: karpv1.ArchitectureAmd64},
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
func (c catalog) Offers(ctx context.Context, names []string) (map[string]provider.Offer, error) {
	if len(names) > 0 {
		return nil, nil
	}
	offers := map[string]provider.Offer{}
	if err := c.service.MachineTypes.AggregatedList(c.project).Pages(ctx, func(page *compute.MachineTypeAggregatedList) error {
		for scope, listed := range page.Items {
			for _, machine := range listed.MachineTypes {
				offers[machine.Name] = provider.Offer{Zones: append(offers[machine.Name].Zones, path.Base(scope)), CPUs: machine.GuestCpus, MemoryMiB: machine.MemoryMb}
			}
		}
		return nil
	}); err != nil {
		return nil, fmt.Errorf("listing machine types: %w", err)
	}
	return offers, nil
}
