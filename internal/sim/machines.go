package sim

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/settings"
)

const (
	amd64 = "amd64"
	arm64 = "arm64"
)

var (
	armImage = regexp.MustCompile(`arm64|aarch64`)
	x86Image = regexp.MustCompile(`amd64|x86[_-]64`)
)

// guessArchitectures gives each image the architecture of its first use, ordinary groups first, as those are the surest.
// A first guess stands, as an image's architecture does not change when the spec does.
func (w *World) guessArchitectures() {
	guess := func(image, architecture string) {
		w.architectures[image] = cmp.Or(w.architectures[image], architecture)
	}
	groups := slices.Clone(w.InstanceGroups)
	slices.SortStableFunc(groups, func(a, b *kops.InstanceGroup) int { return cmp.Compare(a.Spec.Manager, b.Spec.Manager) })
	// The renderer reports what is wrong with the settings.
	cluster, _ := settings.ForCluster(w.Cluster)
	for _, ig := range groups {
		options, _ := cluster.ForGroup(ig)
		for _, architecture := range []string{amd64, arm64} {
			if image := options.Images[architecture]; image != "" {
				guess(image, architecture)
			}
		}
		listed := strings.Join(append([]string{ig.Spec.MachineType}, fi.ValueOf(ig.Spec.MixedInstancesPolicy).Instances...), ",")
		types := strings.FieldsFunc(listed, func(r rune) bool { return r == ',' || r == ' ' })
		// A type for which the settings name an image says nothing of spec.image, unless it is the only kind.
		slices.SortStableFunc(types, func(a, b string) int {
			return cmp.Compare(options.Images[w.simulator.TypeArchitecture(a)], options.Images[w.simulator.TypeArchitecture(b)])
		})
		if len(types) > 0 {
			guess(ig.Spec.Image, w.simulator.TypeArchitecture(types[0]))
		} else if architecture := w.patchedArchitecture(options); architecture != "" && options.Images[architecture] == "" {
			guess(ig.Spec.Image, architecture)
		}
	}
}

func (w *World) ImageArchitecture(name string, otherNames ...string) string {
	if i := slices.IndexFunc(otherNames, func(other string) bool { return w.architectures[other] != "" }); i >= 0 {
		name = otherNames[i]
	}
	switch {
	case armImage.MatchString(name):
		return arm64
	case x86Image.MatchString(name):
		return amd64
	}
	architecture := cmp.Or(w.architectures[name], amd64)
	w.StandIn("the architecture of %s, %s", name, architecture)
	return architecture
}
