// Package draft holds an InstanceGroup while a migration writes it. The shared code and a cloud's each add their part.
package draft

import (
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/apis/kops"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

const (
	// StandIn is the name of whatever is made up in place of a thing that the user did not give.
	StandIn = "stand-in"
	// PolicyField is the path of a group's mixedInstancesPolicy.
	PolicyField = "spec.mixedInstancesPolicy"
)

// Inputs are what all the drafts of one migration share.
type Inputs struct {
	// Cluster and ControlPlane are what the new groups are rendered with. HasCluster is false if the Cluster is a stand-in.
	Cluster      *kops.Cluster
	ControlPlane []*kops.InstanceGroup
	HasCluster   bool
	// Groups are the groups that exist.
	Groups []*kops.InstanceGroup
	// Reservations holds the capacity reservations that each cloud group uses. It is nil if the cloud was not asked.
	Reservations map[string][]string
	Findings     finding.List
}

// Settings returns a group's settings over the Cluster's. Rendering reports what is wrong with them.
func (in *Inputs) Settings(g *kops.InstanceGroup) settings.Group {
	defaults, _ := settings.ForCluster(in.Cluster)
	group, _ := defaults.ForGroup(g)
	return group
}

// Move is a group on its way to another manager.
type Move struct {
	*Inputs
	// New starts as a copy of Old.
	Old, New *kops.InstanceGroup
	// MinSize and MaxSize are those of a cloud group that is Old, with kOps's defaults.
	MinSize, MaxSize int32
	// UnneededTime is Old's own scaleDownUnneededTime, where the cloud has a place for one.
	UnneededTime string
	// Report takes findings about Old.
	Report finding.Reporter
}

// Annotate writes a value as YAML into an annotation.
func Annotate(g *kops.InstanceGroup, key string, value any) {
	text, _ := yaml.Marshal(value) // It holds only what JSON can.
	metav1.SetMetaDataAnnotation(&g.ObjectMeta, key, string(text))
}

// SetSetting sets one key of the settings annotation, or with nil removes it. One that is no mapping is left for rendering to report.
func SetSetting(g *kops.InstanceGroup, key string, value any) {
	var values map[string]any
	if yaml.UnmarshalStrict([]byte(g.Annotations[api.SettingsAnnotation]), &values) != nil {
		return
	}
	if values == nil {
		values = map[string]any{}
	}
	if values[key] = value; value == nil {
		delete(values, key)
	}
	if Annotate(g, api.SettingsAnnotation, values); len(values) == 0 {
		delete(g.Annotations, api.SettingsAnnotation)
	}
}

// SetLabel sets one of a group's nodeLabels.
func SetLabel(g *kops.InstanceGroup, key, value string) {
	if g.Spec.NodeLabels == nil {
		g.Spec.NodeLabels = map[string]string{}
	}
	g.Spec.NodeLabels[key] = value
}

// Drop clears a field that is set, and says why.
func Drop[T any](value *T, report finding.Reporter, field, cause string) {
	if !reflect.ValueOf(value).Elem().IsZero() {
		report.Warning(field, cause, "")
		*value = *new(T)
	}
}
