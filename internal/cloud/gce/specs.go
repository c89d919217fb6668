package gce

import (
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

// SpecTraits implements cloud.Specs.
func (Driver) SpecTraits() cloud.SpecTraits {
	return cloud.SpecTraits{
		GroupsNeedZones: true,
		SSHKeyOptional:  true,
		Placeholder:     cloud.Placeholder{Image: "placeholder/image", MachineType: "e2-medium", ZoneSuffix: "-b"},
	}
}

// CheckMachineType implements cloud.Specs. kOps does not look a machine type up on GCE.
func (Driver) CheckMachineType(fi.Cloud, string) error { return nil }
