package update

import (
	"testing"

	awsapis "github.com/aws/karpenter-provider-aws/pkg/apis"
	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud/aws"
)

func TestAnAcceptedObjectExcusesNoOther(t *testing.T) {
	plain := with(t, pool)
	for name, c := range map[string]struct{ object, old *unstructured.Unstructured }{
		"a deep field that differs":         {with(t, pool, "spec.template.metadata.labels", "{karpenter.sh/nodepool: a}"), nil},
		"a field that the first lacks":      {with(t, pool, "spec.disruption", "{consolidateAfter: 1m, budgets: [{nodes: '1', duration: 1h}]}"), nil},
		"a rule across fields":              {with(t, pool, "spec.replicas", "1", "spec.weight", "1"), nil},
		"the same object after another":     {plain, with(t, pool, "spec.replicas", "1")},
		"the same deep field after another": {plain, with(t, pool, "spec.template.spec.nodeClassRef.kind", "Other")},
	} {
		v, err := newValidator(awsapis.NodePoolCRD)
		if err != nil {
			t.Fatal(err)
		}
		alone := v.Check(aws.Driver{}, c.object, c.old)
		if problems := v.Check(aws.Driver{}, plain, plain); len(alone) == 0 || len(problems) > 0 {
			t.Fatalf("%s: the bad pool has the problems %v, and the good one %v", name, alone, problems)
		}
		if diff := cmp.Diff(alone, v.Check(aws.Driver{}, c.object, c.old)); diff != "" {
			t.Errorf("%s: the problems differ after a good pool:\n%s", name, diff)
		}
	}
}
