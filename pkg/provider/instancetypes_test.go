package provider

import (
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/karpenter/pkg/scheduling"
)

func testCatalog() *TypeTable {
	return &TypeTable{FamilyLabel: "family", TypeNaming: TypeNaming{
		CategoryLabel: "category", SizeLabel: "size",
		Known: func() []string {
			return strings.Fields("c5.large c5.metal c5n.large m5.large m5.xlarge m6.large t3.nano")
		},
		Describe: func(name string) Type {
			family, size, _ := strings.Cut(name, ".")
			return Type{Name: name, Labels: map[string]string{corev1.LabelInstanceTypeStable: name, "category": name[:1], "family": family, "size": size}}
		},
	}}
}

func TestExpandExcludesWhatThePatternMatches(t *testing.T) {
	c := testCatalog()
	for pattern, want := range map[string]string{
		"c*": "category=[c]", "c5*": "family=[c5 c5n]", "t3*": "family=[t3]", "*.metal": "size=[metal]", "*.*large": "size=[large xlarge]",
		"*5*": "family=[c5 c5n m5]", "m5.x*": corev1.LabelInstanceTypeStable + "=[m5.xlarge]", "z*": "",
	} {
		var got []string
		var excluded []*scheduling.Requirement
		for key, values := range c.Expand(pattern) {
			got = append(got, fmt.Sprint(key, "=", sets.List(values)))
			excluded = append(excluded, scheduling.NewRequirement(key, corev1.NodeSelectorOpNotIn, sets.List(values)...))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("%s gives %v, want %s", pattern, got, want)
		}
		left := Meeting(c.known(), excluded...)
		for _, name := range c.Known() {
			if matches, _ := path.Match(pattern, name); matches == slices.ContainsFunc(left, func(t Type) bool { return t.Name == name }) {
				t.Errorf("%s is wrong about %s", pattern, name)
			}
		}
	}
}
