package render

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

var (
	familyWildcard = regexp.MustCompile(`^([a-z0-9][a-z0-9-]*)\.\*$|^([a-z0-9]+)-\*$`)
	// anyWildcard has the characters and the length that EC2 takes.
	anyWildcard = regexp.MustCompile(`^[a-zA-Z0-9.*-]{1,30}$`)
)

// parseExclusion reads a type, or a family written as m5.* or n2-*.
func parseExclusion(entry string) (name string, isFamily, ok bool) {
	name = strings.TrimSpace(entry)
	if match := familyWildcard.FindStringSubmatch(name); match != nil {
		name, isFamily = match[1]+match[2], true
	}
	return name, isFamily, name != "" && len(validation.IsValidLabelValue(name)) == 0
}

// exclusions turns excludedInstanceTypes into requirements, which take no wildcards.
func (r *Renderer) exclusions(g *provider.Group, entries []string) (requirements []requirement) {
	excluded := map[string]sets.Set[string]{}
	exclude := func(key string, values sets.Set[string]) { excluded[key] = values.Union(excluded[key]) }
	for i, entry := range entries {
		entry = strings.TrimSpace(entry)
		name, isFamily, ok := parseExclusion(entry)
		if isFamily && strings.HasSuffix(entry, "-*") && r.types.KnowsTypes() && !g.Compatible {
			// Where a dot ends the family, m7i-* means m7i-flex.
			ok = false
		}
		switch {
		case ok && isFamily:
			exclude(r.traits.FamilyLabel, sets.New(name))
			continue
		case ok:
			exclude(corev1.LabelInstanceTypeStable, sets.New(name))
			continue
		}
		var matches map[string]sets.Set[string]
		valid := anyWildcard.MatchString(entry) && strings.Contains(entry, "*")
		if valid {
			matches = r.types.Expand(strings.ToLower(entry))
		}
		for key, values := range matches {
			exclude(key, values)
		}
		switch field := fmt.Sprintf("%s.excludedInstanceTypes[%d]", instanceRequirementsField, i); {
		case len(matches) > 0:
		case valid && r.types.KnowsTypes():
			g.Report.Warning(field, fmt.Sprintf("%q has no effect: it matches no instance type that this release knows", entry), "Correct it, or write the family as in m5.*")
		default:
			g.Report.Error(field, fmt.Sprintf("%q is no instance type, and no pattern that Karpenter can exclude", entry), "Write a type, or a family as in m5.* or n2-*")
		}
	}
	for _, key := range slices.Sorted(maps.Keys(excluded)) {
		requirements = append(requirements, requirement{Key: key, Operator: corev1.NodeSelectorOpNotIn, Values: sets.List(excluded[key])})
	}
	return requirements
}
