// Package draft holds an InstanceGroup while a migration writes it. The shared code and a cloud's each add their part.
package draft

import (
	"reflect"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kops/pkg/apis/kops"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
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

// Import is a pool and its class on their way to being a group. Whatever they say that no field takes becomes a patch,
// and where they are silent the group has its own defaults.
type Import struct {
	*Inputs
	*Pair
	Table provider.Fields
	// TypedPool is the pool as it was written.
	TypedPool TypedPool
	// Base is the group less its Inferences.
	Base       *kops.InstanceGroup
	Inferences []*Inference
	// Unset holds the paths at which silence meant something that the group's default does not.
	Unset []string
	// Extends holds the paths of the lists whose written entries come after the group's own, and not in their place.
	Extends []string
	// AnyArchitecture says that the class may have images for more architectures than the group's fields name.
	AnyArchitecture bool
}

// Inference sets a field of a group. If kOps refuses the field it is withdrawn, and a patch says the same.
type Inference struct {
	// Fields are the beginnings of the fields that it sets.
	Fields []string
	Apply  func(g *kops.InstanceGroup)
	// Replaces holds the paths of the pool and class that need no patch, however the group spells them.
	Replaces []string
}

// Infer adds an Inference.
func (i *Import) Infer(apply func(g *kops.InstanceGroup), fields ...string) *Inference {
	inference := &Inference{Fields: fields, Apply: apply}
	i.Inferences = append(i.Inferences, inference)
	return inference
}

// Replace adds an Inference that says all that the main output of a field held. The field is spelt as in provider.Fields.
func (i *Import) Replace(field string, apply func(g *kops.InstanceGroup)) {
	i.Infer(apply, "spec."+field).Replacing(i.Table.Path(field))
}

// Replacing adds to what the Inference replaces.
func (n *Inference) Replacing(paths ...string) { n.Replaces = append(n.Replaces, paths...) }

// Forget removes a path from the pool and class, so that the group's own value takes its place.
func (i *Import) Forget(path string) {
	Remove(i.Pool.Object, path)
	Remove(i.Class.Object, path)
}

// Remove takes a path out of an object. In a list, the last step is the key of the entries that go, and may end in a space and their operator.
func Remove(object map[string]any, path string) {
	steps := fieldpath.Split(path)
	parent, last := steps[:len(steps)-1], steps[len(steps)-1]
	if list, ok := fieldpath.Lookup(object, parent).([]any); ok {
		Set(object, slices.DeleteFunc(slices.Clone(list), func(entry any) bool {
			key := fieldpath.Text(entry, "key")
			return last == key || last == key+" "+fieldpath.Text(entry, "operator")
		}), parent...)
		return
	}
	unstructured.RemoveNestedField(object, steps...)
}

// Rendered reports whether this program rendered the class, which then holds what a group adds to its fields.
func (i *Import) Rendered() bool { return i.Class.GetLabels()[api.GroupLabel] != "" }

// ReportPool adds a finding about a v1 path of the pool.
func (i *Import) ReportPool(severity finding.Severity, path, cause, remedy string) {
	i.Findings = append(i.Findings, i.OnPool(severity, path, cause, remedy))
}

// ReportClass adds a finding about a v1 path of the class.
func (i *Import) ReportClass(severity finding.Severity, path, cause, remedy string) {
	i.Findings = append(i.Findings, i.OnClass(severity, path, cause, remedy))
}

// DecodeClass fills a typed view of the class, or reports why it cannot.
func (i *Import) DecodeClass(view any) bool {
	return Decode(i.Class.Object, view, func(path, cause, remedy string) { i.ReportClass(finding.Error, path, cause, remedy) })
}

// InferCloudLabels takes the class's tags, but for those that kOps derives from a group and those that the Cluster gives.
func (i *Import) InferCloudLabels(derived func(key, value string) bool) {
	path, own := i.Table.Path("cloudLabels"), map[string]string{}
	var replaced []string
	for key, value := range fieldpath.Texts(i.Class.Object, path) {
		inherited, ok := i.Cluster.Spec.CloudLabels[key]
		if !derived(key, value) && (!ok || inherited != value || i.Base.Spec.CloudLabels[key] != "") {
			own[key] = value
		}
		replaced = append(replaced, path+"["+key+"]")
	}
	i.Infer(func(g *kops.InstanceGroup) {
		if len(own) > 0 {
			g.Spec.CloudLabels = labels.Merge(g.Spec.CloudLabels, own)
		}
	}, "spec.cloudLabels").Replacing(replaced...)
}

var architectureWords = map[string]*regexp.Regexp{"amd64": regexp.MustCompile(`amd64|x86[_-]64`), "arm64": regexp.MustCompile(`arm64|aarch64`)}

// architectureOf reads an image's architecture from its name, or returns "".
func architectureOf(image string) string {
	for _, architecture := range Architectures {
		if architectureWords[architecture].MatchString(image) {
			return architecture
		}
	}
	return ""
}

// InferImages takes the class's image terms, each spelt as kOps would, or "" if kOps cannot. The first is spec.image, one
// of another architecture goes to the setting, and a patch adds the rest. It reports whether the group has an image of the class.
func (i *Import) InferImages(names []string) bool {
	path := i.Table.Path("image")
	var image string
	var rest []any
	further := map[string]string{}
	for n, term := range fieldpath.List(i.Class.Object, path) {
		name, architecture := names[n], architectureOf(names[n])
		switch first := architectureOf(image); {
		case len(names) > 1 && architecture != "" && !i.TypedPool.Allows(ArchitectureKey, architecture):
			// It is there for another pool of the same class.
		case name != "" && image == "":
			image = name
		case architecture != "" && first != "" && architecture != first && further[architecture] == "":
			further[architecture] = name
		default:
			rest = append(rest, term)
		}
	}
	i.AnyArchitecture = len(rest) > 0 || architectureOf(image) == "" && strings.Contains(image, "*")
	if image == "" {
		return false
	}
	if i.Base.Spec.Image = image; len(further) > 0 {
		SetSetting(i.Base, "images", further)
	}
	i.Extend(path, rest)
	return true
}

// Extend leaves, of a list in the class, only the entries that a patch is to add to the group's own.
func (i *Import) Extend(path string, entries []any) {
	Set(i.Class.Object, entries, fieldpath.Split(path)...)
	i.Extends = append(i.Extends, path)
}
