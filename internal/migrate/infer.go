package migrate

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"mime"
	"mime/multipart"
	"net/mail"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/util"
	"k8s.io/kops/pkg/nodelabels"
	"k8s.io/kops/upup/pkg/fi"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

const drifted = string(karpv1.DisruptionReasonDrifted)

// inferPool sets the fields that follow from the pool alone.
func (c *conversion) inferPool(i *imported) {
	spec := &i.TypedPool.Spec
	i.Infer(func(g *kops.InstanceGroup) {
		for key, value := range spec.Template.Metadata.Labels {
			if key != nodelabels.RoleLabelNode16 && (key != kops.NodeLabelInstanceGroup || value != g.Name) {
				draft.SetLabel(g, key, value)
			}
		}
	}, "spec.nodeLabels")
	i.Infer(func(g *kops.InstanceGroup) { setTaints(g, spec.Template.Spec.Taints) }, "spec.taints").Replacing(taintsPath)
	i.startupTaints = slices.DeleteFunc(slices.Clone(spec.Template.Spec.StartupTaints), func(taint corev1.Taint) bool {
		// The group adds Cilium's by itself. Kubernetes adds its own, and a node that registers with one twice is refused.
		domain, _, _ := strings.Cut(taint.Key, "/")
		return strings.HasSuffix(domain, ".kubernetes.io") && strings.HasPrefix(domain, "node.") && !i.Rendered() ||
			c.Cluster.Spec.Networking.Cilium != nil && taint.Key == "node.cilium.io/agent-not-ready" && taint.Effect == corev1.TaintEffectNoSchedule
	})
	i.Infer(func(g *kops.InstanceGroup) { setTaints(g, i.startupTaints) }, "spec.taints")
	if lifetime, err := time.ParseDuration(spec.Template.Spec.ExpireAfter); err == nil && lifetime > 0 {
		i.Replace("maxInstanceLifetime", func(g *kops.InstanceGroup) { g.Spec.MaxInstanceLifetime = &metav1.Duration{Duration: lifetime} })
	}
	if spec.Disruption.ConsolidateAfter == karpv1.Never {
		i.Infer(func(g *kops.InstanceGroup) { g.Spec.InstanceProtection = new(true) }, "spec.instanceProtection")
	}
	if spec.Replicas == nil && spec.Weight >= 1 && spec.Weight <= maxWeight {
		i.Replace("autoscalePriority", func(g *kops.InstanceGroup) { g.Spec.AutoscalePriority = int16(spec.Weight) })
	}
	c.inferSize(i, c.inferBudgets(i))
	inferTypes(i)
	inferCapacityTypes(i)
}

// setTaints adds taints to a group's, in place of those with the same key and effect.
func setTaints(g *kops.InstanceGroup, taints []corev1.Taint) {
	for _, taint := range taints {
		at := slices.IndexFunc(g.Spec.Taints, func(text string) bool {
			parts, _ := util.ParseTaint(text)
			return parts["key"] == taint.Key && parts["effect"] == string(taint.Effect)
		})
		if at < 0 {
			g.Spec.Taints = append(g.Spec.Taints, taint.ToString())
		} else {
			g.Spec.Taints[at] = taint.ToString()
		}
	}
}

// keepStartupTaints leaves to a patch the start-up taints that the group's field would make permanent.
func (i *imported) keepStartupTaints(rendered *draft.TypedPool) {
	i.startupTaints = slices.DeleteFunc(i.startupTaints, func(taint corev1.Taint) bool {
		return !slices.ContainsFunc(rendered.Spec.Template.Spec.StartupTaints, func(other corev1.Taint) bool { return other.MatchTaint(&taint) })
	})
}

// inferSize takes the number of nodes that drift may replace at once.
func (c *conversion) inferSize(i *imported, pace intstr.IntOrString) {
	replicas := i.TypedPool.Spec.Replicas
	if replicas != nil {
		if *replicas <= 0 {
			i.ReportPool(finding.Error, "spec.replicas", "a group with no static nodes is a dynamic one", "Raise it, or remove it")
		}
		i.Base.Spec.MinSize = replicas
		if c.Settings(i.Base).Scaling != settings.ScalingFixed {
			draft.SetSetting(i.Base, "scaling", settings.ScalingFixed)
		}
		if c.Settings(i.Base).Spread == settings.SpreadZones {
			draft.SetSetting(i.Base, "spread", settings.SpreadAny)
		}
		if i.TypedPool.Spec.Disruption.ConsolidateAfter == "0s" {
			// It is the API server's default, and a static pool is never consolidated.
			i.Forget(consolidateAfterPath)
		}
	}
	limit, err := strconv.ParseInt(fmt.Sprint(i.TypedPool.Spec.Limits.Nodes), 10, 32)
	if err != nil || limit <= 0 {
		return
	}
	size := new(int32(limit))
	if replicas != nil {
		// A static group adds the room for replacements to its size.
		room, _ := intstr.GetScaledValueFromIntOrPercent(&pace, int(*replicas), true)
		switch least := min(int64(*replicas)+int64(max(room, 1)), math.MaxInt32); {
		case limit < least:
			i.ReportPool(finding.Note, i.Table.Path("maxSize"), fmt.Sprintf("it rises to %d, so that new nodes can join before old ones go", least), "")
			fallthrough
		case limit == least:
			size = replicas
		}
	}
	i.Replace("maxSize", func(g *kops.InstanceGroup) { g.Spec.MaxSize = size })
}

// inferBudgets moves the standing budget for drift to rollingUpdate and rollout, and returns it. Karpenter applies
// a budget to each of its reasons apart, so one that names several can be split.
func (c *conversion) inferBudgets(i *imported) intstr.IntOrString {
	budgets, written := i.TypedPool.Spec.Disruption.Budgets, fieldpath.List(i.Pool.Object, budgetsPath)
	if written == nil {
		return intstr.FromInt32(1)
	}
	rollout, nodes, rest := settings.RolloutCanary, "", []any{}
	for n, budget := range budgets {
		others := slices.DeleteFunc(slices.Clone(budget.Reasons), func(reason string) bool { return reason == drifted })
		if len(budget.Reasons) == 0 {
			others = c.driver.Traits().OtherDisruptions
		}
		stopsDrift := strings.TrimSuffix(budget.Nodes, "%") == "0"
		switch {
		case budget.Schedule != "" || budget.Nodes == "" || len(budget.Reasons) > 0 && len(others) == len(budget.Reasons) || nodes != "" && !stopsDrift:
			rest = append(rest, written[n])
			continue
		case stopsDrift:
			rollout = settings.RolloutManual
		default:
			nodes = budget.Nodes
		}
		if len(others) > 0 {
			rest = append(rest, map[string]any{"nodes": budget.Nodes, "reasons": list(others)})
		}
	}
	draft.Set(i.Pool.Object, rest, fieldpath.Split(budgetsPath)...)
	// A canary ends in drift too, and is the safer way there.
	if (c.Settings(i.Base).Rollout == settings.RolloutManual) != (rollout == settings.RolloutManual) {
		draft.SetSetting(i.Base, "rollout", rollout)
	}
	switch {
	case nodes == "" && rollout == settings.RolloutManual:
		return intstr.FromInt32(1)
	case nodes == "":
		nodes = "100%"
	}
	pace, inherited := intstr.Parse(nodes), fi.ValueOf(c.Cluster.Spec.RollingUpdate)
	var update kops.RollingUpdate
	if inherited.MaxSurge != nil || inherited.MaxUnavailable != nil {
		update = kops.RollingUpdate{MaxSurge: new(intstr.FromInt32(0)), MaxUnavailable: new(intstr.FromInt32(0))}
	}
	switch {
	case pace.Type == intstr.String && i.TypedPool.Spec.Replicas != nil:
		// Of a static pool, only maxSurge is rounded up as a budget is.
		update.MaxSurge = &pace
	case nodes != "1" || update.MaxSurge != nil:
		update.MaxUnavailable = &pace
	}
	i.Base.Spec.RollingUpdate = lo.EmptyableToPtr(update)
	return pace
}

func list(values []string) []any {
	items := make([]any, len(values))
	for n, value := range values {
		items[n] = value
	}
	return items
}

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

// inferScript replaces the class's script with the group's. It keeps the parts that ran beside kOps's own.
func (i *imported) inferScript() {
	field := i.Table.Script()
	script := fieldpath.Text(i.Class.Object, field)
	isNodeup := func(part kops.UserData) bool { return strings.Contains(part.Content, "NODEUP_URL") }
	parts, err := splitUserData(script)
	switch {
	case err != nil:
		i.ReportClass(finding.Error, field, "cannot be read as a MIME archive: "+err.Error(), "Move what must run at boot to the group's spec.additionalUserData")
	case !slices.ContainsFunc(parts, isNodeup):
		if script != "" {
			i.ReportClass(finding.Warning, field, "kOps's bootstrap script takes its place, so nothing in it runs any more",
				"Move what must run at boot to the new group's spec.additionalUserData")
		}
	case len(parts) > 1:
		i.Base.Spec.AdditionalUserData = slices.DeleteFunc(parts, isNodeup)
	default:
		i.ReportClass(finding.Note, field, "the group's own bootstrap script takes its place",
			"If you added lines to it, move them to the new group's spec.additionalUserData")
	}
}

// splitUserData returns the parts of a MIME archive. Anything else is one part.
func splitUserData(data string) ([]kops.UserData, error) {
	whole := []kops.UserData{{Content: data}}
	message, err := mail.ReadMessage(strings.NewReader(data))
	if err != nil {
		return whole, nil
	}
	mediaType, parameters, _ := mime.ParseMediaType(message.Header.Get("Content-Type"))
	if !strings.HasPrefix(mediaType, "multipart/") {
		return whole, nil
	}
	var parts []kops.UserData
	for reader := multipart.NewReader(message.Body, parameters["boundary"]); ; {
		part, err := reader.NextPart()
		if err == io.EOF { //nolint:errorlint // A wrapped EOF is a cut-off archive.
			return parts, nil
		}
		if err != nil {
			return nil, err
		}
		if strings.EqualFold(part.Header.Get("Content-Transfer-Encoding"), "base64") {
			return nil, errors.New("a part is in base64")
		}
		content, err := io.ReadAll(part)
		if err != nil {
			return nil, err
		}
		partType, _, _ := mime.ParseMediaType(part.Header.Get("Content-Type"))
		parts = append(parts, kops.UserData{Name: cmp.Or(part.FileName(), fmt.Sprintf("part-%03d", len(parts)+1)), Type: partType, Content: string(content)})
	}
}
