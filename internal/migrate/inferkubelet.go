package migrate

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// inferKubelet gives the nodes the figures that Karpenter plans with. In the class they would never reach the kubelet.
// rendered is the class that the group has without them.
func (c *conversion) inferKubelet(i *imported, rendered map[string]any) {
	parent := i.Table.Path("kubelet")
	written, _ := fieldpath.Get(i.Class.Object, parent).(map[string]any)
	own, inherited := asMap(i.Base.Spec.Kubelet), asMap(c.Cluster.Spec.Kubelet)
	for _, key := range slices.Sorted(maps.Keys(written)) {
		path := parent + "." + key
		value, ours := written[key], fieldpath.Get(rendered, path)
		if same(value, ours, "") {
			continue
		}
		figures, isMapping := value.(map[string]any)
		switch {
		case !isMapping:
		case key == "kubeReserved" || key == "systemReserved":
			value = i.reservations(figures, fieldpath.Texts(rendered, path), fieldpath.Texts(inherited, key))
		case key == "evictionHard" && !i.Rendered():
			// kOps's field replaces all of its thresholds, where a class adds to them.
			value = joinFigures(overlay(ours, figures, "", nil).(map[string]any), "<")
		case key == "evictionHard" || key == "evictionSoft":
			value = joinFigures(figures, "<")
		case key == "evictionSoftGracePeriod":
			value = joinFigures(figures, "=")
		}
		field := []byte(text(map[string]any{key: value}))
		switch {
		case same(value, nil, ""):
			i.Forget(path)
		case own[key] != nil:
			// The nodes booted with the group's.
			i.ReportClass(finding.Warning, path, "the group's spec.kubelet."+key+" takes its place, since that is what the kubelet gets", "")
			i.Forget(path)
		case yaml.UnmarshalStrict(field, &kops.KubeletConfigSpec{}) != nil:
			// kOps has no such field. Rendering warns of the patch.
		default:
			i.Infer(func(g *kops.InstanceGroup) {
				g.Spec.Kubelet = new(fi.ValueOf(g.Spec.Kubelet))
				_ = yaml.Unmarshal(field, g.Spec.Kubelet) // It has just been read.
			}, "spec.kubelet."+key).Replacing(path)
			i.ReportClass(finding.Note, parent, "its figures go to the group's spec.kubelet, so the kubelet gets them as well as Karpenter", "")
		}
	}
}

// reservations returns the figures that the group must state. A class of ours also reserves what the kubelet does not, such as static pods.
func (i *imported) reservations(written map[string]any, ours, inherited map[string]string) map[string]any {
	figures := map[string]any{}
	for name, value := range written {
		figure := fmt.Sprint(value)
		if quantity, err := resource.ParseQuantity(figure); err == nil && i.Rendered() {
			added, _ := resource.ParseQuantity(ours[name]) // One that is absent is 0.
			given, _ := resource.ParseQuantity(inherited[name])
			if added.Sub(given); !added.IsZero() && quantity.Cmp(added) >= 0 {
				quantity.Sub(added)
				figure = quantity.String()
			}
		}
		if figure != inherited[name] && (figure != "0" || inherited[name] != "") {
			figures[name] = figure
		}
	}
	return figures
}

func asMap(spec any) (fields map[string]any) {
	_ = json.Unmarshal([]byte(text(spec)), &fields) // It was just written.
	return fields
}

// joinFigures spells a mapping as the kubelet's flags do.
func joinFigures(figures map[string]any, operator string) string {
	var entries []string
	for _, name := range slices.Sorted(maps.Keys(figures)) {
		entries = append(entries, name+operator+fmt.Sprint(figures[name]))
	}
	return strings.Join(entries, ",")
}
