package migrate

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// poolDefaults are the API server's. They were in force for the user's pool, so they are part of it.
var poolDefaults = map[string]any{
	"spec.template.spec.expireAfter":      "720h",
	"spec.disruption.consolidationPolicy": "WhenEmptyOrUnderutilized",
	consolidateAfterPath:                  "0s",
	budgetsPath:                           []any{map[string]any{"nodes": "10%"}},
}

func applyDefaults(object *unstructured.Unstructured, defaults map[string]any) {
	for path, value := range defaults {
		if fieldpath.Get(object.Object, path) == nil {
			draft.Set(object.Object, runtime.DeepCopyJSONValue(value), fieldpath.Split(path)...)
		}
	}
}

var (
	// bookkeeping matches the labels and annotations that Karpenter, kOps and kubectl put on an object.
	bookkeeping = regexp.MustCompile(`^(k8s-addon$|app\.kubernetes\.io/managed-by$|[^/]*karpenter\.|(kops-karpenter|addon\.kops\.k8s\.io|kubectl\.kubernetes\.io)/)`)
	// ownerMarks match those by which a tool knows an object as its own.
	ownerMarks = map[string]*regexp.Regexp{
		"Argo CD":         regexp.MustCompile(`^argocd\.argoproj\.io/`),
		"Flux":            regexp.MustCompile(`^([a-z.]+\.)?fluxcd\.io/`),
		"Helm":            regexp.MustCompile(`^(meta\.)?helm\.sh/|^app\.kubernetes\.io/managed-by=Helm$`),
		"Argo CD or Helm": regexp.MustCompile(`^app\.kubernetes\.io/instance=`),
	}
)

// dropOwnerMarks removes the marks of the tool that applied an object: with them, it would prune or revert what kOps writes.
func dropOwnerMarks(object *unstructured.Unstructured, on locator) finding.List {
	var findings finding.List
	for _, tool := range slices.Sorted(maps.Keys(ownerMarks)) {
		for _, path := range []string{"metadata.annotations", "metadata.labels"} {
			entries := fieldpath.Texts(object.Object, path)
			for _, key := range slices.Sorted(maps.Keys(entries)) {
				if !ownerMarks[tool].MatchString(key + "=" + entries[key]) {
					continue
				}
				draft.Remove(object.Object, path+"["+key+"]")
				if !slices.ContainsFunc(findings, func(f finding.Finding) bool { return strings.Contains(f.Cause, tool) }) {
					findings = append(findings, on(finding.Warning, path+"["+key+"]", tool+" has marked the object as its own. The marks are dropped, since kOps will write it",
						"Take the object out of that tool first, without letting it delete the object"))
				}
			}
		}
	}
	return findings
}

// patchable returns the part of an object that an annotation can change.
func patchable(object *unstructured.Unstructured) map[string]any {
	metadata := map[string]any{}
	for field, entries := range map[string]map[string]string{"labels": object.GetLabels(), "annotations": object.GetAnnotations()} {
		for key, value := range entries {
			if !bookkeeping.MatchString(key) {
				draft.Set(metadata, value, field, key)
			}
		}
	}
	return map[string]any{"metadata": metadata, "spec": runtime.DeepCopyJSONValue(object.Object["spec"])}
}

// target returns what the group is to render: what it does render, with all that the user's object says and no field has taken.
func (i *imported) target(written, rendered *unstructured.Unstructured) map[string]any {
	rest := patchable(written)
	for _, inference := range i.Inferences {
		for _, path := range inference.Replaces {
			draft.Remove(rest, path)
		}
	}
	for _, protected := range i.Table.Protected(written.GetKind()) {
		if protected.Suffix == "" {
			draft.Remove(rest, protected.Path)
		}
	}
	want := overlay(patchable(rendered), rest, "", i).(map[string]any)
	for _, path := range i.Unset {
		draft.Remove(want, path)
	}
	return want
}

// overlay returns top, with whatever base has and top lacks.
func overlay(base, top any, path string, i *imported) any {
	switch base := base.(type) {
	case map[string]any:
		if top, ok := top.(map[string]any); ok {
			merged := maps.Clone(base)
			for key, value := range top {
				merged[key] = overlay(base[key], value, join(path, key), i)
			}
			return merged
		}
	case []any:
		if top, ok := top.([]any); ok {
			return i.overlayList(base, top, path)
		}
	}
	if top == nil {
		return base
	}
	return top
}

func (i *imported) overlayList(base, top []any, path string) []any {
	var kept []any
	for n, entry := range base {
		id := identify(entry, path)
		switch {
		case path == volumesPath(i.Table) && n < len(top):
			// The cloud has put the written volumes in the order of the group's.
			top = slices.Clone(top)
			top[n] = overlay(entry, top[n], path+"[]", i)
		case path == volumesPath(i.Table):
			top = append(slices.Clip(top), entry)
		case slices.ContainsFunc(top, func(other any) bool { return identify(other, path) == id }):
		case path == budgetsPath && !same(fieldpath.Get(entry, "reasons"), []any{drifted}, ""):
		case mergeKeys[path] != nil || slices.Contains(i.Extends, path):
			kept = append(kept, entry)
		}
	}
	return append(kept, top...)
}

// volumesPath returns the path of a class's list of volumes.
func volumesPath(table provider.Fields) string {
	path, _, _ := strings.Cut(table.Path("rootVolumeSize"), "[")
	return path
}

// reportChanges says where the group's objects differ from the user's in what Karpenter compares a node with.
func (i *imported) reportChanges(written, rendered *unstructured.Unstructured, drift cloud.Drift, on locator) finding.List {
	var findings finding.List
	// The protected paths and the selectors have findings of their own.
	parent, others := "spec", []string{requirementsPath}
	for _, protected := range i.Table.Protected(written.GetKind()) {
		if protected.Suffix == "" {
			others = append(others, protected.Path)
		}
		was, is := fieldpath.Text(written.Object, protected.Path), fieldpath.Text(rendered.Object, protected.Path)
		if was != "" && was != is && protected == provider.Ownership(protected.Path) {
			findings = append(findings, on(finding.Warning, protected.Path, "it says whose the nodes are, so it becomes "+is, ""))
		}
	}
	for _, selector := range drift.Selectors {
		others = append(others, "spec."+selector.Field)
	}
	var changed []string
	if draft.IsPool(written) {
		parent, changed = "spec.template.spec", narrowed(written.Object, rendered.Object)
		if path := "spec.template.metadata.labels"; !same(fieldpath.Get(written.Object, path), fieldpath.Get(rendered.Object, path), path) {
			changed = append(changed, path)
		}
	}
	was, _ := fieldpath.Get(written.Object, parent).(map[string]any)
	is, _ := fieldpath.Get(rendered.Object, parent).(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(is)) {
		if path := join(parent, key); !slices.Contains(others, path) && !same(was[key], is[key], path) {
			changed = append(changed, path)
		}
	}
	switch paths := strings.Join(changed, ", "); {
	case len(changed) == 0:
	case i.Legacy():
		findings = append(findings, on(finding.Note, "", "the new group differs from it in "+paths, `Run "render" on the new group to see how`))
	default:
		findings = append(findings, on(finding.Warning, "", "the new group differs from it in "+paths+", so Karpenter replaces nodes that an exact copy would have kept",
			`Run "render" on the new group to see how`))
	}
	return findings
}

// narrowed lists the requirements that a pool gains, but for those that only spell out what it could launch.
func narrowed(written, rendered map[string]any) []string {
	var paths []string
	for _, entry := range fieldpath.List(rendered, requirementsPath) {
		key := fieldpath.Text(entry, "key")
		if !slices.Contains([]string{corev1.LabelOSStable, corev1.LabelTopologyZone, draft.ArchitectureKey, karpv1.CapacityTypeLabelKey}, key) &&
			!slices.ContainsFunc(fieldpath.List(written, requirementsPath), func(other any) bool { return same(entry, other, requirementsPath+"[]") }) {
			paths = append(paths, fmt.Sprintf("requirements[%s]", key))
		}
	}
	return slices.Compact(paths)
}

// locator makes a finding about a v1 path of the pool or of the class.
type locator func(severity finding.Severity, path, cause, remedy string) finding.Finding
