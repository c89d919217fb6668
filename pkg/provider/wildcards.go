package provider

import (
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// KnowsTypes is false for a cloud of which only the families are known.
func (c *TypeTable) KnowsTypes() bool {
	return len(c.known()) > 0 && c.known()[0].Labels[corev1.LabelInstanceTypeStable] != ""
}

// Expand returns, by requirement key, the values that stand for the known types that a pattern with * in it matches.
// It takes whole categories, sizes and families where it can, since those also cover the types that are yet to come.
func (c *TypeTable) Expand(pattern string) map[string]sets.Set[string] {
	if start, _ := strings.CutSuffix(pattern, "*"); !c.KnowsTypes() && strings.Contains(start, "*") {
		return nil
	}
	var matched, others []Type
	for _, t := range c.known() {
		// A malformed pattern matches nothing.
		if ok, _ := path.Match(pattern, t.Name); ok {
			matched = append(matched, t)
		} else {
			others = append(others, t)
		}
	}
	var keys []string
	switch {
	case strings.HasPrefix(pattern, "*.") && c.SizeLabel != "":
		keys = []string{c.SizeLabel}
	case !strings.ContainsAny(pattern, "0123456789") && strings.Contains(strings.TrimSuffix(pattern, ".*"), "*") && c.CategoryLabel != "":
		keys = []string{c.CategoryLabel, c.FamilyLabel}
	default:
		keys = []string{c.FamilyLabel}
	}
	values := map[string]sets.Set[string]{}
	for _, key := range append(keys, corev1.LabelInstanceTypeStable) {
		spared := sets.New("")
		for _, t := range others {
			spared.Insert(t.Labels[key])
		}
		var rest []Type
		for _, t := range matched {
			if value := t.Labels[key]; spared.Has(value) {
				rest = append(rest, t)
			} else {
				values[key] = sets.New(value).Union(values[key])
			}
		}
		matched = rest
	}
	return values
}
