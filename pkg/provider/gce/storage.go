package gce

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

const localSSDGiB = 375

// checkLocalSSDs reports what a patch that adds local SSDs does not achieve.
func checkLocalSSDs(g *provider.Group, class *unstructured.Unstructured) {
	const field = "metadata.annotations[" + api.NodeClassAnnotation + "].spec.disks"
	disks := slices.DeleteFunc(slices.Clone(fieldpath.List(class.Object, "spec.disks")), func(disk any) bool { return fieldpath.Text(disk, "category") != "local-ssd" })
	if len(disks) == 0 {
		return
	}
	for _, disk := range disks {
		if size := fieldpath.Get(disk, "sizeGiB"); size != nil && fmt.Sprint(size) != strconv.Itoa(localSSDGiB) {
			g.Report.Error(field, fmt.Sprintf("a local SSD has %d GiB, not %v", localSSDGiB, size), "Add one entry for each disk")
		}
	}
	for name := range g.MachineTypes {
		// Later families have none, or come with their disks as part of the type.
		if family, _, _ := strings.Cut(name, "-"); !slices.Contains([]string{"a2", "c2", "c2d", "g2", "g4", "m1", "m3", "n1", "n2", "n2d"}, family) {
			g.Report.Error(field, "no local SSD can be added to "+name, "Use a family that takes them, such as n2, or a type that ends in -lssd")
		}
	}
	mounts := "nothing formats or mounts a local SSD, so pods do not use it. "
	if len(g.InstanceGroup.Spec.VolumeMounts) > 0 {
		mounts = ""
	}
	g.Report.Warning(field, mounts+"Each machine type takes only certain numbers of local SSDs, and GCE refuses to launch it with any other",
		"Mount the disk with spec.volumeMounts, and list machine types that take this number")
}

// noteStorageClass names the machine types to which the cluster's default StorageClass cannot attach a volume.
func noteStorageClass(g *provider.Group) {
	driver := fi.ValueOf(g.Cluster.Spec.CloudProvider.GCE.PDCSIDriver)
	class := "standard"
	if fi.ValueOf(driver.Enabled) {
		class = fi.ValueOf(driver.DefaultStorageClassName)
	}
	category := map[string]string{"standard": pdStandard, "balanced-csi": pdBalanced, "balanced-storage": hyperdiskBalanced}[class]
	if managed := fi.ValueOf(g.Cluster.Spec.CloudConfig).ManageStorageClasses; category == "" || managed != nil && !*managed {
		return
	}
	unfit := slices.DeleteFunc(slices.Sorted(maps.Keys(g.MachineTypes)), func(name string) bool {
		categories, known := bootCategories(name)
		return !known || slices.Contains(categories, category)
	})
	if len(unfit) > 0 {
		g.Report.Note("spec.machineType", fmt.Sprintf("the default StorageClass, %s, makes %s volumes, which cannot attach to %s", class, category, strings.Join(unfit, ", ")),
			"Give the pods of this group a StorageClass of a kind that these types take")
	}
}
