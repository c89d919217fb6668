package migrate

import (
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/apis/kops"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/settings"
)

// successor copies a group under a name, without what the state store stamped on it.
func successor(old *kops.InstanceGroup, name string) *kops.InstanceGroup {
	return &kops.InstanceGroup{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: maps.Clone(old.Labels), Annotations: maps.Clone(old.Annotations)},
		Spec:       *old.Spec.DeepCopy(),
	}
}

// annotate writes a value as YAML into an annotation.
func annotate(g *kops.InstanceGroup, key string, value any) {
	text, _ := yaml.Marshal(value) // It holds only what JSON can.
	metav1.SetMetaDataAnnotation(&g.ObjectMeta, key, string(text))
}

// setSetting sets one key of the settings annotation. One that is no mapping is left for rendering to report.
func setSetting(g *kops.InstanceGroup, key string, value any) {
	var values map[string]any
	if yaml.UnmarshalStrict([]byte(g.Annotations[api.SettingsAnnotation]), &values) != nil {
		return
	}
	if values == nil {
		values = map[string]any{}
	}
	values[key] = value
	annotate(g, api.SettingsAnnotation, values)
}

// settingsOf returns a group's settings over the Cluster's. Rendering reports what is wrong with them.
func (c *conversion) settingsOf(g *kops.InstanceGroup) settings.Group {
	defaults, _ := settings.ForCluster(c.cluster)
	group, _ := defaults.ForGroup(g)
	return group
}

// holdRollout keeps what the user is used to, that nodes are replaced only by a rolling update, unless they chose.
func (c *conversion) holdRollout(g *kops.InstanceGroup) bool {
	if c.settingsOf(g).SetBy("rollout") != "" {
		return false
	}
	setSetting(g, "rollout", settings.RolloutManual)
	return true
}

const rolloutNote = `the new group has "rollout: manual", so as before its nodes are replaced only by rolling-update`
