package published

import (
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

func TestAPauseLeavesAFieldThatWasMendedByHand(t *testing.T) {
	for _, pause := range []*ops.Pause{nil, {By: "admin"}} {
		pool := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"replicas": int64(2)}}}
		Override{Surge: 1}.Apply(pool)
		if SetPause(pool, pause); getField(pool, fieldReplicas) != int64(3) {
			t.Errorf("pause %v has ended the surge: %v", pause, pool.Object)
		}
		setField(pool, fieldReplicas, int64(5))
		if SetPause(pool, pause); getField(pool, fieldReplicas) != int64(5) {
			t.Errorf("pause %v has changed the user's replicas: %v", pause, pool.Object)
		}
	}
}
