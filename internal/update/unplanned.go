package update

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
)

// unplanned names the changes of spec that reach beyond the Karpenter groups, and so beyond what Compare can tell.
func unplanned(before, after *Prepared) ([]string, error) {
	var notes []string
	fields, err := input.Differences(before.Cluster, after.Cluster)
	if err != nil {
		return nil, err
	}
	// Only the Karpenter groups and their controller read the annotations.
	if fields = slices.DeleteFunc(fields, func(field string) bool { return strings.HasPrefix(field, "metadata.annotations") }); len(fields) > 0 {
		notes = append(notes, fmt.Sprintf("Cluster/%s changes in %s.", after.Cluster.Name, fieldpath.Brief(fields)))
	}

	sides := map[string][2]*kops.InstanceGroup{}
	for side, groups := range [][]*kops.InstanceGroup{before.InstanceGroups, after.InstanceGroups} {
		for _, group := range groups {
			pair := sides[group.Name]
			pair[side] = group
			sides[group.Name] = pair
		}
	}
	ordinary := func(group *kops.InstanceGroup) bool { return group != nil && !api.IsKarpenter(group) }
	for _, name := range slices.Sorted(maps.Keys(sides)) {
		switch was, is := sides[name][0], sides[name][1]; {
		case !ordinary(was) && !ordinary(is):
		case was == nil:
			notes = append(notes, "InstanceGroup/"+name+" is added.")
		case is == nil:
			notes = append(notes, "InstanceGroup/"+name+" is removed.")
		default:
			if fields, err = input.Differences(was, is); err != nil {
				return nil, err
			} else if len(fields) > 0 {
				notes = append(notes, fmt.Sprintf("InstanceGroup/%s changes in %s.", name, fieldpath.Brief(fields)))
			}
		}
	}
	if len(notes) > 0 {
		notes = append(notes, "diff does not plan the control plane, ordinary groups or other cloud resources. `update cluster -f` does.")
	}
	return notes, nil
}
