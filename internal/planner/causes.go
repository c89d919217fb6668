package planner

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

const (
	unannounced      = "an update that was cut short takes effect"
	adoptedFromStock = "adopted from stock kOps"
)

// fieldCause words the change of a generated field. Under adoption the user has most likely changed nothing.
func (p *planner) fieldCause(path string, adopted bool) string {
	rest := path
	for _, section := range []string{"spec.", "template.", "spec.", "metadata.", "disruption."} {
		if section != "metadata." || strings.HasPrefix(path, "spec.template.") {
			rest = strings.TrimPrefix(rest, section)
		}
	}
	field := firstField(rest)
	if adopted {
		return "different " + field
	}
	if detail, ok := strings.CutPrefix(rest, "kubelet."); ok {
		field += "." + firstField(detail)
	}
	// A change's path has its keys in quotes.
	source, _ := p.table.Source(fieldpath.Split(strings.ReplaceAll(path, `"`, "")))
	return cmp.Or(source.Cause, field) + " changed"
}

func firstField(path string) string {
	if end := strings.IndexAny(path, ".["); end >= 0 {
		return path[:end]
	}
	return path
}

// requirementCause takes whether the pool has begun or ceased to list its types. The least size of a node comes and goes with that.
func (p *planner) requirementCause(key string, relisted bool) string {
	if traits := p.Driver.Traits(); relisted && (key == traits.CPULabel || key == traits.MemoryLabel) {
		key = corev1.LabelInstanceTypeStable
	}
	source, _ := p.table.Source(fieldpath.Split(provider.RequirementPath(key)))
	return cmp.Or(source.Cause, "the requirement on "+key) + " changed"
}

// blameRelease names this release as the cause if a group loses running nodes, and none of the causes is a field that the user changed.
func (p *planner) blameRelease(g *Group) {
	edited, other := p.OtherRelease[g.Name]
	replaces := slices.ContainsFunc(g.Pools, func(pool Pool) bool { return !pool.Deleted && (pool.Replaced == nil || *pool.Replaced > 0) })
	asked := slices.ContainsFunc(edited, func(field string) bool {
		field, _, _ = strings.Cut(strings.TrimPrefix(field, "spec."), "[")
		return slices.ContainsFunc(g.Reasons, func(reason string) bool {
			cause, _, _ := strings.Cut(reason, " ")
			return strings.HasPrefix(field+".", cause+".")
		})
	})
	if g.ByRelease = other && !asked && (replaces || g.RemovesNodes); g.ByRelease {
		g.Reasons = slices.Insert(g.Reasons, 0, "this release of kops-karpenter renders it differently")
	}
}
