package aws

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model/awsmodel"
	"k8s.io/kops/pkg/model/defaults"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// disk is a block device mapping. Karpenter's own type would print 18432Gi as 18Ti, which its CRD refuses.
type disk struct {
	DeviceName string `json:"deviceName"`
	RootVolume bool   `json:"rootVolume,omitempty"`
	EBS        ebs    `json:"ebs"`
}

type ebs struct {
	VolumeSize          string `json:"volumeSize"`
	VolumeType          string `json:"volumeType"`
	IOPS                int64  `json:"iops,omitempty"`
	Throughput          int64  `json:"throughput,omitempty"`
	Encrypted           bool   `json:"encrypted"`
	KMSKeyID            string `json:"kmsKeyID,omitempty"`
	DeleteOnTermination bool   `json:"deleteOnTermination"`
}

func disks(g *provider.Group) ([]disk, error) {
	root, err := rootDisk(g)
	if err != nil {
		return nil, err
	}
	disks := []disk{root}
	volumes := g.InstanceGroup.Spec.Volumes
	if len(volumes) == 0 || g.IgnoresForCompatibility("spec.volumes") {
		return disks, nil
	}
	for i, volume := range volumes {
		field := fmt.Sprintf("spec.volumes[%d]", i)
		if slices.ContainsFunc(disks, func(d disk) bool { return d.DeviceName == volume.Device }) {
			g.Report.Error(field+".device", volume.Device+" is taken by the root volume or an earlier one", "Choose another device")
			continue
		}
		disks = append(disks, furtherDisk(g, field, volume))
	}
	return disks, nil
}

func rootDisk(g *provider.Group) (disk, error) {
	spec := fi.ValueOf(g.InstanceGroup.Spec.RootVolume)
	size, err := defaults.DefaultInstanceGroupVolumeSize(kops.InstanceGroupRoleNode)
	if err != nil {
		return disk{}, err
	}
	if fi.ValueOf(spec.Size) > 0 {
		size = *spec.Size
	}
	volume := ebs{
		VolumeSize:          fmt.Sprintf("%dGi", size),
		VolumeType:          cmp.Or(fi.ValueOf(spec.Type), string(awsmodel.DefaultVolumeType)),
		Encrypted:           *cmp.Or(spec.Encryption, new(awsmodel.DefaultVolumeEncryption)),
		DeleteOnTermination: awsmodel.DefaultVolumeDeleteOnTermination,
	}
	// The launch template raises a root volume's figures to the least that EC2 takes.
	leastIOPS, leastThroughput := leastFigures(volume.VolumeType)
	volume.IOPS = provisioned(g, "spec.rootVolumeIops", volume.VolumeType, max(int64(fi.ValueOf(spec.IOPS)), leastIOPS), leastIOPS)
	volume.Throughput = provisioned(g, "spec.rootVolumeThroughput", volume.VolumeType, max(int64(fi.ValueOf(spec.Throughput)), leastThroughput), leastThroughput)

	switch key := fi.ValueOf(spec.EncryptionKey); {
	case fi.ValueOf(spec.Encryption):
		volume.KMSKeyID = key
	case key != "":
		g.Report.Warning("spec.rootVolumeEncryptionKey", "kOps uses the key only when rootVolumeEncryption is set to true", "Set rootVolumeEncryption: true")
	}
	for _, image := range g.Images[1:] {
		if image.RootDevice != g.Images[0].RootDevice {
			g.Report.Error("spec.image", fmt.Sprintf("its root device is %s, while that of %s is %s, and a NodeClass has one root volume",
				g.Images[0].RootDevice, image.Name, image.RootDevice), "Use images of one distribution")
		}
	}
	return disk{DeviceName: g.Images[0].RootDevice, RootVolume: true, EBS: volume}, nil
}

func furtherDisk(g *provider.Group, field string, spec kops.VolumeSpec) disk {
	volume := ebs{
		VolumeSize:          fmt.Sprintf("%dGi", spec.Size),
		VolumeType:          cmp.Or(spec.Type, string(awsmodel.DefaultVolumeType)),
		Encrypted:           *cmp.Or(spec.Encrypted, new(awsmodel.DefaultVolumeEncryption)),
		KMSKeyID:            fi.ValueOf(spec.Key),
		DeleteOnTermination: *cmp.Or(spec.DeleteOnTermination, new(awsmodel.DefaultVolumeDeleteOnTermination)),
	}
	leastIOPS, leastThroughput := leastFigures(volume.VolumeType)
	volume.IOPS = provisioned(g, field+".iops", volume.VolumeType, cmp.Or(fi.ValueOf(spec.IOPS), leastIOPS), leastIOPS)
	volume.Throughput = provisioned(g, field+".throughput", volume.VolumeType, cmp.Or(fi.ValueOf(spec.Throughput), leastThroughput), leastThroughput)
	if !volume.DeleteOnTermination {
		g.Report.Warning(field+".deleteOnTermination", "each node that Karpenter replaces leaves this volume behind", "Remove the field, or delete the volumes yourself")
	}
	return disk{DeviceName: spec.Device, EBS: volume}
}

// leastFigures returns the IOPS and throughput that a type of volume starts at, and 0 for a figure that it does not take.
func leastFigures(volumeType string) (iops, throughput int64) {
	switch volumeType {
	case "gp3":
		return awsmodel.DefaultVolumeGp3Iops, awsmodel.DefaultVolumeGp3Throughput
	case "io1", "io2":
		return awsmodel.DefaultVolumeIonIops, 0
	}
	return 0, 0
}

// provisioned drops, with a warning, a figure that the type of volume does not take.
func provisioned(g *provider.Group, field, volumeType string, figure, least int64) int64 {
	if least > 0 {
		return figure
	}
	if figure != 0 {
		g.Report.Warning(field, "a "+volumeType+" volume does not take this figure", "Remove it, or use gp3")
	}
	return 0
}
