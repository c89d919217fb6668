package migrate

import (
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
)

// successor copies a group under a name, without what the state store stamped on it.
func successor(old *kops.InstanceGroup, name string) *kops.InstanceGroup {
	return &kops.InstanceGroup{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: maps.Clone(old.Labels), Annotations: maps.Clone(old.Annotations)},
		Spec:       *old.Spec.DeepCopy(),
	}
}

// holdRollout keeps what the user is used to, that nodes are replaced only by a rolling update, unless they chose.
func (c *conversion) holdRollout(g *kops.InstanceGroup) bool {
	if c.Settings(g).SetBy("rollout") != "" {
		return false
	}
	draft.SetSetting(g, "rollout", settings.RolloutManual)
	return true
}

const rolloutNote = `the new group has "rollout: manual", so as before its nodes are replaced only by rolling-update`
