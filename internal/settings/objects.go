package settings

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// PatchNodeClass applies the Cluster's patch and then the group's, in place. After an error the class is as it was.
func (g Group) PatchNodeClass(table provider.Fields, class *unstructured.Unstructured) finding.List {
	var d decoder
	d.patchObject(table, class, g.classPatches, func(p patch, before, after map[string]any) {
		d.checkOverrides(g, table, api.NodeClassAnnotation, p, before, after)
		d.checkKubelet(table.Path("kubelet"), p, before, after)
	})
	return d.findings
}

// PatchNodePool is PatchNodeClass for a pool. A static pool skips the weight and limits that come from the Cluster,
// and under "scaling: floor" the group's too, which are for its burst pool.
func (g Group) PatchNodePool(table provider.Fields, pool *unstructured.Unstructured) finding.List {
	var d decoder
	rendered := pool.Object
	// writers holds the last patch to change the weight and each limit.
	writers := map[string]patch{}
	var last patch
	if !d.patchObject(table, pool, g.poolPatches, func(p patch, before, after map[string]any) {
		last = p
		d.checkOverrides(g, table, api.NodePoolAnnotation, p, before, after)
		d.checkRequirements(g, table.Path("image"), p, before, after)
		for _, path := range capacityPaths(before, after) {
			if !reflect.DeepEqual(fieldpath.Lookup(before, path), fieldpath.Lookup(after, path)) {
				writers[fmt.Sprint(path)] = p
			}
		}
	}) {
		return d.findings
	}
	d.keepDriftHeld(last.at, rendered, pool)
	if replicas, static := fieldpath.Lookup(rendered, []string{"spec", "replicas"}).(int64); static {
		hasBurst := g.Scaling == ScalingFloor && (g.maxSize == nil || int64(*g.maxSize) > replicas)
		d.keepStatic(hasBurst, writers, rendered, pool)
		if g.Scaling == ScalingFloor && g.onDemandBase {
			d.keepFloorOnDemand(last.at, rendered, pool)
		}
	}
	if d.findings.HasErrors() {
		pool.Object = rendered
	}
	return d.findings
}

// patchObject reports whether it changed the object, which then holds a new map.
func (d *decoder) patchObject(table provider.Fields, object *unstructured.Unstructured, patches []patch, applied func(p patch, before, after map[string]any)) bool {
	name := object.GetKind() + "/" + object.GetName()
	current := object.Object
	for _, p := range patches {
		resolved := p
		if p.operation == nil {
			if resolved.merge = d.resolveLists(p, name, current, p.merge, nil); d.findings.HasErrors() {
				return false
			}
		}
		next, err := resolved.applyUntyped(current)
		if err != nil {
			d.failPatch(p, name, err)
			return false
		}
		if d.guard(p, table.Protected(object.GetKind()), current, next); d.findings.HasErrors() {
			return false
		}
		applied(p, current, next)
		current = next
	}
	object.Object = current
	return len(patches) > 0
}

// capacityPaths lists the weight and every limit that either pool has.
func capacityPaths(a, b map[string]any) [][]string {
	limits := map[string]any{}
	for _, pool := range []map[string]any{a, b} {
		own, _ := fieldpath.Lookup(pool, []string{"spec", "limits"}).(map[string]any)
		maps.Copy(limits, own)
	}
	paths := [][]string{{"spec", "weight"}}
	for _, key := range sortedKeys(limits) {
		paths = append(paths, []string{"spec", "limits", key})
	}
	return paths
}

// keepStatic takes back from a static pool what only a dynamic one can hold.
func (d *decoder) keepStatic(hasBurst bool, writers map[string]patch, rendered map[string]any, pool *unstructured.Unstructured) {
	for _, path := range capacityPaths(rendered, pool.Object) {
		p, written := writers[fmt.Sprint(path)]
		value, isNodes := fieldpath.Lookup(pool.Object, path), path[len(path)-1] == "nodes"
		switch at := p.field(path...); {
		case !written:
			continue
		case isNodes && !hasBurst:
			d.checkHeadroom(at, value, pool)
			continue
		case isNodes || value == nil:
		case at.onCluster():
			d.report(finding.Note, at,
				fmt.Sprintf("NodePool/%s skips this default, because a static pool has no weight and no limit but nodes", pool.GetName()),
				"Set it on the dynamic groups instead, or accept this field")
		case !hasBurst:
			d.fail(at, "a positive minSize makes a static pool, which has no weight and no limit but nodes",
				`Remove it or minSize, or give it to a burst pool with "scaling: floor" and a maxSize above minSize`)
		}
		unstructured.RemoveNestedField(pool.Object, path...)
		if old := fieldpath.Lookup(rendered, path); old != nil {
			if err := unstructured.SetNestedField(pool.Object, old, path...); err != nil {
				d.failPatch(p, "NodePool/"+pool.GetName(), err)
			}
		}
	}
	if limits, ok := fieldpath.Lookup(pool.Object, []string{"spec", "limits"}).(map[string]any); ok && len(limits) == 0 {
		unstructured.RemoveNestedField(pool.Object, "spec", "limits")
	}
}

func (d *decoder) checkHeadroom(at place, limit any, pool *unstructured.Unstructured) {
	replicas, _ := fieldpath.Lookup(pool.Object, []string{"spec", "replicas"}).(int64)
	var nodes int64
	if _, err := fmt.Sscanln(fmt.Sprint(limit), &nodes); err != nil || nodes > replicas {
		return
	}
	severity, effect := finding.Warning, "leaves no room to replace a drifted node"
	if nodes < replicas {
		severity, effect = finding.Error, "keeps it below its minSize"
	}
	d.report(severity, at,
		fmt.Sprintf("NodePool/%s has %d static nodes, and a limit of %d %s", pool.GetName(), replicas, nodes, effect),
		"Raise the limit above minSize")
}

// keepDriftHeld puts back the budget that makes drifted nodes wait, if a patch replaced the list.
func (d *decoder) keepDriftHeld(at place, rendered map[string]any, pool *unstructured.Unstructured) {
	path := []string{"spec", "disruption", "budgets"}
	hold := map[string]any{"nodes": "0", "reasons": []any{"Drifted"}}
	before, _ := fieldpath.Lookup(rendered, path).([]any)
	after, isList := fieldpath.Lookup(pool.Object, path).([]any)
	if !contains(before, hold) || contains(after, hold) || !isList && fieldpath.Lookup(pool.Object, path) != nil {
		return
	}
	if len(after) == 0 {
		// With the hold alone, every other reason would be unlimited.
		after = slices.DeleteFunc(slices.Clone(before), func(budget any) bool { return reflect.DeepEqual(budget, any(hold)) })
	}
	if err := unstructured.SetNestedSlice(pool.Object, append(after, hold), path...); err != nil {
		d.fail(at, "it removes the budget that holds drift back: "+err.Error(), "Leave spec.disruption a mapping")
		return
	}
	d.report(finding.Note, at,
		fmt.Sprintf("NodePool/%s keeps the budget that holds drift back, though the patch removes it", pool.GetName()),
		`To let drift go ahead, remove "rollout: manual" and "drainAndTerminate: false"`)
}

const (
	capacityTypeKey = "karpenter.sh/capacity-type"
	architectureKey = "kubernetes.io/arch"
)

var requirementsPath = []string{"spec", "template", "spec", "requirements"}

// allows reports whether a pool's In and NotIn requirements let a label have a value.
func allows(pool map[string]any, key, value string) bool {
	requirements, _ := fieldpath.Lookup(pool, requirementsPath).([]any)
	return !slices.ContainsFunc(requirements, func(entry any) bool {
		requirement, _ := entry.(map[string]any)
		values, _ := requirement["values"].([]any)
		listed := contains(values, value)
		return requirement["key"] == key && (requirement["operator"] == "In" && !listed || requirement["operator"] == "NotIn" && listed)
	})
}

// checkRequirements reports what one patch of a pool's requirements undoes elsewhere in the group.
func (d *decoder) checkRequirements(g Group, imagePath string, p patch, before, after map[string]any) {
	at := p.field(requirementsPath...)
	if allows(before, capacityTypeKey, "reserved") && !allows(after, capacityTypeKey, "reserved") {
		d.report(finding.Warning, at, "the capacity types leave out reserved, so the class's capacity reservations are not used", "Add reserved to the values")
	}
	patchesImages := slices.ContainsFunc(g.classPatches, func(p patch) bool {
		path, class := fieldpath.Split(imagePath), map[string]any{}
		if len(path) == 0 || unstructured.SetNestedField(class, true, path...) != nil {
			return false
		}
		_, wrote := p.wrote(class, path)
		return wrote
	})
	for _, architecture := range []string{"amd64", "arm64"} {
		if !allows(before, architectureKey, architecture) && allows(after, architectureKey, architecture) && !patchesImages && g.Images[architecture] == "" {
			d.report(finding.Warning, at, "the pool may choose "+architecture+" types, which the group's image cannot boot",
				fmt.Sprintf("Add an image with the setting images: {%s: ...}, which also sets the requirement", architecture))
		}
	}
}

// keepFloorOnDemand gives the static pool of onDemandBase its capacity types back. A patch's are for the burst pool.
func (d *decoder) keepFloorOnDemand(at place, rendered map[string]any, pool *unstructured.Unstructured) {
	if allows(rendered, capacityTypeKey, "spot") || !allows(pool.Object, capacityTypeKey, "spot") {
		return
	}
	isCapacityType := func(entry any) bool { return fieldpath.Lookup(entry, []string{"key"}) == capacityTypeKey }
	before, _ := fieldpath.Lookup(rendered, requirementsPath).([]any)
	after, _ := fieldpath.Lookup(pool.Object, requirementsPath).([]any)
	after = slices.DeleteFunc(slices.Clone(after), isCapacityType)
	after = append(after, before[slices.IndexFunc(before, isCapacityType)])
	if err := unstructured.SetNestedSlice(pool.Object, after, requirementsPath...); err != nil {
		d.fail(at, "it removes the requirements: "+err.Error(), "Leave spec.template.spec a mapping")
		return
	}
	d.report(finding.Note, at, fmt.Sprintf("NodePool/%s stays on-demand, as onDemandBase asks; spot is for the burst pool", pool.GetName()), "Accept this field")
}

// checkKubelet reports kubelet figures in a class, which under a custom image reach only Karpenter's scheduler.
func (d *decoder) checkKubelet(path string, p patch, before, after map[string]any) {
	if !reflect.DeepEqual(fieldpath.Get(before, path), fieldpath.Get(after, path)) {
		d.report(finding.Warning, p.field(fieldpath.Split(path)...), "this changes only what Karpenter plans for, and never reaches the node's kubelet",
			"Set it in the group's spec.kubelet, which does both")
	}
}

// checkOverrides reports the fields of the group that a patch takes the effect from.
func (d *decoder) checkOverrides(g Group, table provider.Fields, annotation string, p patch, before, after map[string]any) {
	if g.written == nil {
		return
	}
	whose := "the"
	if p.at.onCluster() {
		whose = "the Cluster's"
	}
	for _, field := range table.Overridden(g.written, before, after) {
		d.report(finding.Warning, place{api.KindInstanceGroup + "/" + g.written.Name, field},
			whose+" annotation "+annotation+" overrides it, so editing it may have no effect", "Keep the value in the field, and take it out of the patch")
	}
}

var protectedEverywhere = []provider.Protection{
	{Path: "apiVersion", Reason: "it is the object's type", Remedy: provider.LeaveOut},
	{Path: "kind", Reason: "it is the object's type", Remedy: provider.LeaveOut},
	{Path: "metadata.name", Reason: "the object is named after its group", Remedy: provider.LeaveOut},
	provider.Ownership("metadata.labels[" + api.GroupLabel + "]"),
	{Path: "metadata.labels[addon.kops.k8s.io/name]", Reason: "kOps prunes by it", Remedy: provider.LeaveOut},
	{Path: "metadata.labels[app.kubernetes.io/managed-by]", Reason: "kOps prunes by it", Remedy: provider.LeaveOut},
	{Path: "metadata.labels[k8s-addon]", Reason: "kOps sets it", Remedy: provider.LeaveOut},
	{Path: "status", Reason: "Karpenter writes it", Remedy: provider.LeaveOut},
}

// guard reports each protected field that a patch changed.
func (d *decoder) guard(p patch, protections []provider.Protection, before, after map[string]any) {
	for _, protected := range slices.Concat(protectedEverywhere, protections) {
		path := fieldpath.Split(protected.Path)
		if protected.Suffix == "" {
			if !reflect.DeepEqual(fieldpath.Lookup(before, path), fieldpath.Lookup(after, path)) {
				d.fail(p.field(path...), "a patch may not change "+protected.Path+": "+protected.Reason, protected.Remedy)
			}
			continue
		}
		for _, entry := range fieldpath.List(before, protected.Path) {
			if text, _ := entry.(string); strings.HasSuffix(text, protected.Suffix) && !contains(fieldpath.List(after, protected.Path), entry) {
				d.fail(p.field(path...), "a patch may not remove the "+protected.Entry+" "+text+": "+protected.Reason, protected.Remedy)
			}
		}
	}
	metadata, _ := after["metadata"].(map[string]any)
	for _, key := range sortedKeys(metadata) {
		if key != "name" && key != "labels" && key != "annotations" && !reflect.DeepEqual(metadata[key], fieldpath.Lookup(before, []string{"metadata", key})) {
			d.fail(p.field("metadata", key), "of metadata, a patch may change only labels and annotations, and not "+key, provider.LeaveOut)
		}
	}
}

// PatchedRequirements returns the requirements that the group's patches add to a pool, as far as that can be told without the pool.
func (g Group) PatchedRequirements() []any {
	if len(g.poolPatches) == 0 {
		return nil
	}
	pool := &unstructured.Unstructured{Object: map[string]any{}}
	// An empty object has room for any path.
	_ = unstructured.SetNestedSlice(pool.Object, []any{}, requirementsPath...)
	for _, p := range g.poolPatches {
		// A patch that does not apply to so little is passed over.
		new(decoder).patchObject(provider.Fields{}, pool, []patch{p}, func(patch, map[string]any, map[string]any) {})
	}
	return fieldpath.List(pool.Object, strings.Join(requirementsPath, "."))
}

// PatchesRequirements reports whether a patch has a say in which nodes the group gets.
func (g Group) PatchesRequirements() bool { return len(g.PatchedRequirements()) > 0 }

// PatchedValues returns the values of the requirements on a label, with that operator, that the patches of the NodePools add. It is false if there is none.
func (g Group) PatchedValues(label string, operator corev1.NodeSelectorOperator) (values []string, found bool) {
	for _, p := range g.poolPatches {
		entries := fieldpath.List(p.merge, "spec.template.spec.requirements")
		if p.operation != nil {
			listed, _ := p.operation.Value.([]any)
			entries = append(slices.Clip(listed), p.operation.Value)
		}
		for _, entry := range entries {
			if fieldpath.Text(entry, "key") == label && fieldpath.Text(entry, "operator") == string(operator) {
				values, found = append(values, lo.Map(fieldpath.List(entry, "values"), func(value any, _ int) string { return fmt.Sprint(value) })...), true
			}
		}
	}
	return values, found
}
