package gce

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model/defaults"
	"k8s.io/kops/pkg/model/gcemodel"
	"k8s.io/kops/upup/pkg/fi"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

const (
	diskTypeLabelPrefix = "disk-type.gke.io/"
	pdStandard          = gcemodel.DefaultVolumeType
	pdBalanced          = "pd-balanced"
	pdSSD               = "pd-ssd"
	hyperdiskBalanced   = "hyperdisk-balanced"
)

// bootCategories returns the common kinds of disk that a machine type boots from, the MIG's default first.
// Every family since N4 takes Hyperdisk only, so that is the guess for one that is not known.
func bootCategories(machineType string) (categories []string, known bool) {
	switch family, _, _ := strings.Cut(machineType, "-"); family {
	case "a2", "c2", "c2d", "e2", "f1", "g1", "n1", "n2", "n2d", "t2a", "t2d":
		return []string{pdStandard, pdBalanced, pdSSD}, true
	case "m1", "m2":
		return []string{pdStandard, pdBalanced, pdSSD, hyperdiskBalanced}, true
	case "g2":
		return []string{pdBalanced, pdSSD}, true
	case "a3", "c3", "c3d", "m3", "z3":
		return []string{pdBalanced, pdSSD, hyperdiskBalanced}, true
	case "h3":
		return []string{pdBalanced, hyperdiskBalanced}, true
	case "a4", "a4x", "c4", "c4a", "c4d", "c4n", "g4", "h4d", "m4", "n4", "n4a", "n4d", "x4":
		return []string{hyperdiskBalanced}, true
	}
	return []string{hyperdiskBalanced}, false
}

// FamiliesFor returns the requirement that rules out the families which cannot boot from a kind of disk, or none if the kind is not a common one.
func FamiliesFor(category string) []corev1.NodeSelectorRequirement {
	fit, unfit := lo.FilterReject(families(), func(family string, _ int) bool {
		categories, _ := bootCategories(family)
		return slices.Contains(categories, category)
	})
	if len(fit) == 0 {
		return nil
	}
	return []corev1.NodeSelectorRequirement{{Key: familyLabel, Operator: corev1.NodeSelectorOpNotIn, Values: unfit}}
}

func bootDisk(g *provider.Group) (Disk, error) {
	spec := fi.ValueOf(g.InstanceGroup.Spec.RootVolume)
	size, err := defaults.DefaultInstanceGroupVolumeSize(kops.InstanceGroupRoleNode)
	if err != nil {
		return Disk{}, err
	}
	return Disk{
		Boot:                  true,
		Category:              bootCategory(g, fi.ValueOf(spec.Type)),
		SizeGiB:               cmp.Or(fi.ValueOf(spec.Size), size),
		ProvisionedIOPS:       int64(fi.ValueOf(spec.IOPS)),
		ProvisionedThroughput: int64(fi.ValueOf(spec.Throughput)),
		KMSKeyName:            fi.ValueOf(spec.EncryptionKey),
	}, nil
}

// bootCategory checks the user's kind of disk against the machine types, or picks one that all of them take.
func bootCategory(g *provider.Group, written string) string {
	const field = "spec.rootVolumeType"
	common := []string{pdStandard, pdBalanced, pdSSD, hyperdiskBalanced}
	judged := slices.Contains(common, written)
	for _, machineType := range slices.Sorted(maps.Keys(g.MachineTypes)) {
		categories, known := bootCategories(machineType)
		if judged && known && !slices.Contains(categories, written) {
			g.Report.Error(field, fmt.Sprintf("%s cannot boot from %s", machineType, written), "Use "+strings.Join(categories, " or "))
		}
		common = slices.DeleteFunc(common, func(c string) bool { return !slices.Contains(categories, c) })
	}
	switch {
	case written != "":
		return written
	case len(common) == 0:
		g.Report.Error(field, "is unset, and no kind of boot disk suits all of the group's machine types", "Split the types over two groups")
		return pdStandard
	case len(g.MachineTypes) == 0 && !slices.ContainsFunc(g.Images, func(image provider.NamedImage) bool { return image.Architecture != karpv1.ArchitectureArm64 }) &&
		!slices.ContainsFunc(g.PatchedTypes, func(name string) bool { return strings.HasPrefix(name, "t2a") }):
		// Of the Arm families only T2A boots from a persistent disk, and few regions sell that.
		return hyperdiskBalanced
	case len(g.MachineTypes) == 0:
		// The most families boot from it.
		return pdBalanced
	case common[0] != pdStandard:
		g.Report.Note(field, fmt.Sprintf("the boot disk is %s, since the group's machine types cannot boot from %s", common[0], pdStandard), "")
	}
	return common[0]
}

// diskCategories lists the kinds of disk in a class that may have been patched.
func diskCategories(class *unstructured.Unstructured) []string {
	disks, _, _ := unstructured.NestedSlice(class.Object, "spec", "disks")
	categories := sets.New[string]()
	for _, disk := range disks {
		fields, _ := disk.(map[string]any)
		// The provider has no label for local SSDs.
		if category, _ := fields["category"].(string); category != "" && category != "local-ssd" {
			categories.Insert(category)
		}
	}
	return sets.List(categories)
}
