package gce

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// It makes no request: the catalog has the answers.
func (Driver) CheckReferences(_ context.Context, _ fi.Cloud, catalog provider.Catalog, _ *kops.Cluster, groups []cloud.References) error {
	seen, ok := catalog.(interface {
		Zones(machineType string) []string
		ImageFault(name string) string
	})
	if !ok {
		return fmt.Errorf("a %T is no catalog of GCE", catalog)
	}
	for _, g := range groups {
		for field, name := range g.Images {
			if fault := seen.ImageFault(name); fault != "" {
				g.Report.Error(field, fmt.Sprintf("the image %s %s", name, fault), "Name a current image that has the feature UEFI_COMPATIBLE")
			}
		}
		for name, field := range g.MachineTypes {
			sold, zones := seen.Zones(name), g.Group.Spec.Zones
			switch without := slices.DeleteFunc(slices.Clone(zones), func(zone string) bool { return slices.Contains(sold, zone) }); {
			case len(sold) == 0 || len(without) == 0:
			case len(without) == len(zones):
				g.Report.Error(field, fmt.Sprintf("none of the group's zones sells %s", name), "Choose another type, or other zones")
			default:
				g.Report.Warning(field, fmt.Sprintf("%s is not sold in %s, so no node of that type launches there", name, strings.Join(without, ", ")), "Add a type that is, or remove the zone")
			}
		}
	}
	return nil
}
