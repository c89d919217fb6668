package planner

import (
	"cmp"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// fieldCause words the change of a generated field. Under adoption the user has most likely changed nothing.
func (p *planner) fieldCause(path string, adopted bool) cause {
	rest := path
	for _, section := range []string{"spec.", "template.", "spec.", "metadata.", "disruption."} {
		if section != "metadata." || strings.HasPrefix(path, "spec.template.") {
			rest = strings.TrimPrefix(rest, section)
		}
	}
	field := firstField(rest)
	if adopted {
		return cause{text: "different " + field}
	}
	if detail, ok := strings.CutPrefix(rest, "kubelet."); ok {
		field += "." + firstField(detail)
	}
	// A change's path has its keys in quotes.
	source, _ := p.table.Source(fieldpath.Split(strings.ReplaceAll(path, `"`, "")))
	return changeOf(cmp.Or(source.Cause, field))
}

func firstField(path string) string {
	if end := strings.IndexAny(path, ".["); end >= 0 {
		return path[:end]
	}
	return path
}

// requirementCause takes whether the pool has begun or ceased to list its types. The least size of a node comes and goes with that.
func (p *planner) requirementCause(key string, relisted bool) cause {
	if traits := p.Driver.Traits(); relisted && (key == traits.CPULabel || key == traits.MemoryLabel) {
		key = corev1.LabelInstanceTypeStable
	}
	source, _ := p.table.Source(fieldpath.Split(provider.RequirementPath(key)))
	return changeOf(cmp.Or(source.Cause, "the requirement on "+key))
}

// cause is a reason in a plan. field is the user's field whose change it is, and empty for any other reason.
type cause struct{ field, text string }

func changeOf(field string) cause { return cause{field, field + " changed"} }

func (c cause) with(remark string) cause { return cause{c.field, c.text + " (" + remark + ")"} }

func because(text string) []cause { return []cause{{text: text}} }

const unannounced = "an update that was cut short takes effect"
