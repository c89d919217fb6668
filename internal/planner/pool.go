package planner

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

const requirementsPath = "spec.template.spec.requirements"

type poolComparison struct {
	comparison
	after *karpv1.NodePool
}

func (p *planner) comparePools(oldObject, newObject, class *unstructured.Unstructured) (*poolComparison, error) {
	adopted := oldObject.GetLabels()[api.GroupLabel] == ""
	oldObject, newObject = p.Default(oldObject), p.Default(newObject)
	before, err := api.As[karpv1.NodePool](oldObject)
	if err != nil {
		return nil, err
	}
	after, err := api.As[karpv1.NodePool](newObject)
	if err != nil {
		return nil, err
	}

	c := &poolComparison{after: after}
	c.changes = p.groupDiffer().objects(oldObject, newObject)
	hash := after.Hash()
	hashed := drift{hits: func(claim *karpv1.NodeClaim) bool { return claim.Annotations[karpv1.NodePoolHashAnnotationKey] != hash }}
	rehashed := before.Hash() != hash
	for _, change := range c.changes {
		switch {
		case !strings.HasPrefix(change.Path, "spec.") || strings.HasPrefix(change.Path, requirementsPath):
		case change.Path == "spec.limits.pods" && !before.Spec.Limits["nodes"].Equal(after.Spec.Limits["nodes"]):
			// It only makes the limit on nodes hold.
		case rehashed && strings.HasPrefix(change.Path, "spec.template."):
			hashed.causes = append(hashed.causes, p.fieldCause(change.Path, adopted))
		default:
			c.mild = append(c.mild, p.fieldCause(change.Path, adopted))
		}
	}
	if p.OldIsUnannounced {
		hashed.causes = append(hashed.causes, cause{text: unannounced})
	}
	c.drifts = slices.Concat([]drift{hashed}, p.requirementDrifts(before, after, class))

	if api.HoldsDrift(before) && !api.HoldsDrift(after) {
		c.drifts = append(c.drifts, drift{
			causes: because("nodes that have drifted are no longer held"),
			hits:   func(claim *karpv1.NodeClaim) bool { return api.ClaimIs(claim, karpv1.ConditionTypeDrifted) },
			unseen: ruledOut,
		})
	}
	return c, nil
}
