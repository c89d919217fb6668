package render

import (
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// spread returns a patched static pool as it is, or one pool a zone. The first zone's keeps the name,
// so that a group that begins or ceases to spread keeps a pool, and the nodes of that zone.
func (r *Renderer) spread(g *provider.Group, s site, pool *unstructured.Unstructured, replicas int64) []*unstructured.Unstructured {
	options, field := r.groups[g.InstanceGroup.Name], settings.Field(api.SettingsAnnotation, "spread")
	one, wanted := []*unstructured.Unstructured{pool}, requirementsOf(pool)
	if wanted == nil {
		return one
	}
	zones, known := s.zonesOf(wanted)
	asked := options.SetBy("spread") != ""
	const listZones = "List the zones in a requirement on " + corev1.LabelTopologyZone + ", in the annotation " + api.NodePoolAnnotation
	switch {
	case options.Spread != settings.SpreadZones || g.Compatible && !asked:
		return one
	case !known && asked:
		g.Report.Error(field, "the group's zones are not known, since a patch selects its subnets", listZones)
		return one
	case !known && replicas > 1:
		g.Report.Warning(field, "the group's static nodes may all be in one zone, since a patch selects its subnets", listZones+", or add the setting spread: any")
		return one
	case len(zones) < 2:
		return one
	case !asked && slices.ContainsFunc(zones[1:], func(zone string) bool { return len(pool.GetName()+"-"+zone) > r.traits.MaxPoolName }):
		g.Report.Warning(field, "the group's static nodes may all be in one zone, since its name leaves no room for a zone in a NodePool's name",
			`Give it a shorter name with "migrate --new-name", or add the setting spread: any`)
		return one
	}

	var pools []*unstructured.Unstructured
	for i, zone := range zones {
		share := func(total int64) int64 { return (total + int64(len(zones)-1-i)) / int64(len(zones)) }
		part := pool.DeepCopy()
		if i > 0 {
			part.SetName(pool.GetName() + "-" + zone)
			r.checkPoolName(part.GetName(), g.Report)
		}
		spec, _ := part.Object["spec"].(map[string]any)
		spec["replicas"] = share(replicas)
		if limit, err := strconv.ParseInt(fmt.Sprint(fieldpath.Get(spec, "limits.nodes")), 10, 32); err == nil {
			// Each pool needs room of its own for a replacement.
			set(spec, strconv.FormatInt(share(replicas)+max(share(limit-replicas), min(limit-replicas, 1)), 10), "limits.nodes")
		}
		for _, budget := range fieldpath.List(spec, "disruption.budgets") {
			if nodes := intstr.Parse(fieldpath.Text(budget, "nodes")); nodes.IntVal > 1 {
				set(budget, strconv.FormatInt(max(share(int64(nodes.IntVal)), 1), 10), "nodes")
			}
		}
		var requirements []any
		for _, item := range fieldpath.List(part.Object, requirementsPath) {
			if fieldpath.Text(item, "key") != corev1.LabelTopologyZone {
				requirements = append(requirements, item)
			}
		}
		set(part.Object, append(requirements, untyped(provider.In(corev1.LabelTopologyZone, zone))), requirementsPath)
		pools = append(pools, part)
	}
	return pools
}

// set replaces a value at a path that has just been read.
func set(object, value any, path string) {
	steps := fieldpath.Split(path)
	if parent, ok := fieldpath.Lookup(object, steps[:len(steps)-1]).(map[string]any); ok {
		parent[steps[len(steps)-1]] = value
	}
}

func untyped(r requirement) map[string]any {
	values := make([]any, len(r.Values))
	for i, value := range r.Values {
		values[i] = value
	}
	return map[string]any{"key": r.Key, "operator": string(r.Operator), "values": values}
}
