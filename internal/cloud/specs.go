package cloud

import (
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
)

// Specs is the part of a Driver that creates and checks what the user stores.
type Specs interface {
	// SpecTraits says what kOps asks of a spec on this cloud.
	SpecTraits() SpecTraits
	// CheckMachineType asks the cloud about a machine type before it is stored, if kOps would.
	CheckMachineType(cloud fi.Cloud, machineType string) error
}

// SpecTraits are the ways in which kOps's rules for a spec differ by cloud.
type SpecTraits struct {
	// GroupsNeedZones says that a subnet spans the region, so that a group must name its zones.
	GroupsNeedZones bool
	// SSHKeyOptional says that machines can be launched without an SSH key.
	SSHKeyOptional bool
	// Placeholder is for a group that kOps needs in order to check a Cluster, and that is not stored yet.
	Placeholder Placeholder
}

// Placeholder holds values that the simulated cloud takes. If GroupsNeedZones, the zone is the region with ZoneSuffix.
type Placeholder struct{ Image, MachineType, ZoneSuffix string }

// SpecTraits returns those of a cluster's cloud. A cloud that has no driver has none, as its specs are left to kOps.
func (r Registry) SpecTraits(cluster *kops.Cluster) SpecTraits {
	driver, err := r.For(cluster)
	if err != nil {
		return SpecTraits{}
	}
	return driver.SpecTraits()
}

// IDs returns kOps's names for the clouds, in the order of the drivers.
func (r Registry) IDs() []string {
	ids := make([]string, len(r))
	for i, driver := range r {
		ids[i] = string(driver.ID())
	}
	return ids
}
