package aws

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// markKubeletDisk moves rootVolume to the disk that holds the kubelet's folder. To Karpenter it means that, and not the disk that boots.
// It reads the patched class, since a patch may add the disk.
func markKubeletDisk(g *provider.Group, class *unstructured.Unstructured) {
	spec := &g.InstanceGroup.Spec
	folder := path.Clean(cmp.Or(spec.Kubelet.RootDir, "/var/lib/kubelet"))
	mount := -1
	for i, candidate := range spec.VolumeMounts {
		// A later mount covers an earlier one.
		if strings.HasPrefix(folder+"/", path.Clean(candidate.Path)+"/") {
			mount = i
		}
	}
	if mount < 0 {
		return
	}
	mappings := fieldpath.List(class.Object, "spec.blockDeviceMappings")
	find := func(device string) map[string]any {
		var found map[string]any
		if i := slices.IndexFunc(mappings, func(mapping any) bool { return fieldpath.Text(mapping, "deviceName") == device }); i >= 0 {
			found, _ = mappings[i].(map[string]any)
		}
		return found
	}
	device := spec.VolumeMounts[mount].Device
	root, disk := find(g.Images[0].RootDevice), find(device)
	switch {
	case root["rootVolume"] != true || g.Compatible || fieldpath.Text(class.Object, "spec.instanceStorePolicy") != "":
	case disk == nil:
		g.Report.Warning(fmt.Sprintf("spec.volumeMounts[%d].device", mount),
			device+" holds the kubelet's folder and is the device of no volume, so Karpenter takes the root volume's size for the node's ephemeral storage",
			"If it is one of the volumes by another name, move rootVolume: true to that one in the annotation kops-karpenter/nodeclass")
	default:
		delete(root, "rootVolume")
		disk["rootVolume"] = true
	}
}
