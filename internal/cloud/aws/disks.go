package aws

import (
	"fmt"
	"math"
	"slices"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

const disksPath = "spec.blockDeviceMappings"

type diskView struct {
	DeviceName string `json:"deviceName"`
	RootVolume bool   `json:"rootVolume"`
	EBS        struct {
		awsv1.BlockDevice
		// VolumeSize hides the embedded quantity, which would fail to parse without naming itself.
		VolumeSize any `json:"volumeSize"`
	} `json:"ebs"`
}

// gibibytes rounds up, as Karpenter does. It is 0 for a disk with no size, or a bad one.
func (d diskView) gibibytes() int32 {
	size, ok := d.EBS.VolumeSize.(string)
	quantity, err := resource.ParseQuantity(size)
	if gibibytes := math.Ceil(quantity.AsApproximateFloat64() / (1 << 30)); ok && err == nil && gibibytes > 0 && gibibytes < math.MaxInt32 {
		return int32(gibibytes)
	}
	return 0
}

// rootDisk finds the mapping that the user meant for the system and the pods, or returns -1. Its device is the old image's, which the new one need not share.
func rootDisk(spec *classView) int {
	on := func(devices ...string) int {
		return slices.IndexFunc(spec.Disks, func(d diskView) bool { return slices.Contains(devices, d.DeviceName) })
	}
	usual, marked := []string{"/dev/xvda", "/dev/sda1"}, slices.IndexFunc(spec.Disks, func(d diskView) bool { return d.RootVolume })
	switch {
	case isBottlerocket(spec):
		return on("/dev/xvdb")
	case marked >= 0 && (slices.Contains(usual, spec.Disks[marked].DeviceName) || on(usual...) < 0):
		return marked
	}
	return on(usual...)
}

// isBottlerocket reports whether the class has a small disk for the system on /dev/xvda, and all else on /dev/xvdb.
func isBottlerocket(spec *classView) bool {
	return spec.AMIFamily == "Bottlerocket" || len(spec.AMIs) > 0 && strings.HasPrefix(spec.AMIs[0].Alias, "bottlerocket@")
}

// inferDisks moves the mappings to the group's fields. It leaves them in the group's order, for a patch to add what has no field.
func inferDisks(i *draft.Import, spec *classView, imageKnown bool) {
	root := rootDisk(spec)
	ordered := []any{map[string]any{}}
	var volumes []kops.VolumeSpec
	var others []any
	for n, disk := range spec.Disks {
		path, size, ebs := fmt.Sprintf("%s[%d]", disksPath, n), disk.gibibytes(), disk.EBS
		written, _ := fieldpath.Get(i.Class.Object, path).(map[string]any)
		if size > 0 {
			draft.Set(written, fmt.Sprintf("%dGi", size), "ebs", "volumeSize")
		}
		// The group marks the disk that holds the kubelet's folder.
		if delete(written, "rootVolume"); disk.RootVolume && n != root && !slices.ContainsFunc(i.Base.Spec.VolumeMounts, func(m kops.VolumeMountSpec) bool { return m.Device == disk.DeviceName }) {
			i.ReportClass(finding.Warning, path+".rootVolume", "nothing in the group mounts this disk, so the pods' files go on the root volume",
				"Mount it on /var/lib/kubelet in the new group's spec.volumeMounts")
		}
		switch {
		case n == root:
			if ordered[0] = written; imageKnown {
				delete(written, "deviceName")
			}
			i.Infer(func(g *kops.InstanceGroup) {
				g.Spec.RootVolume = &kops.InstanceRootVolumeSpec{
					Size: lo.EmptyableToPtr(size), Type: ebs.VolumeType, Encryption: ebs.Encrypted, EncryptionKey: ebs.KMSKeyID,
					IOPS: lo.EmptyableToPtr(int32(fi.ValueOf(ebs.IOPS))), Throughput: lo.EmptyableToPtr(int32(fi.ValueOf(ebs.Throughput))),
				}
				if ebs.KMSKeyID != nil && ebs.Encrypted == nil {
					g.Spec.RootVolume.Encryption = new(true)
				}
			}, "spec.rootVolume")
		case isBottlerocket(spec) && disk.DeviceName == "/dev/xvda":
			i.ReportClass(finding.Note, path, "it held Bottlerocket's system, so it is left out. The root volume takes the size of /dev/xvdb", "")
		case size == 0:
			others = append(others, written)
		default:
			ordered, volumes = append(ordered, written), append(volumes, kops.VolumeSpec{
				Device: disk.DeviceName, Size: int64(size), Type: fi.ValueOf(ebs.VolumeType), IOPS: ebs.IOPS, Throughput: ebs.Throughput,
				Encrypted: ebs.Encrypted, Key: ebs.KMSKeyID, DeleteOnTermination: ebs.DeleteOnTermination,
			})
		}
	}
	if len(volumes)+len(others) > 0 {
		i.Base.Spec.Volumes = nil
		i.Infer(func(g *kops.InstanceGroup) { g.Spec.Volumes = volumes }, "spec.volumes")
	}
	draft.Set(i.Class.Object, append(ordered, others...), fieldpath.Split(disksPath)...)
}
