package migrate

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/pools"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

const (
	networkTagsPath = "spec.networkTags"
)

// poolRules are for a NodePool what a cloud's are for its class.
var poolRules = cloud.ClassRules{
	Ours:     []string{"spec.template.spec.nodeClassRef", "spec.template.metadata.labels[kops.k8s.io/instancegroup]"},
	Additive: []string{"spec.template.metadata.labels", taintsPath},
	Defaults: map[string]any{
		"spec.template.spec.expireAfter":      "720h",
		"spec.disruption.consolidationPolicy": "WhenEmptyOrUnderutilized",
		"spec.disruption.consolidateAfter":    "0s",
		budgetsPath:                           []any{map[string]any{"nodes": "10%"}},
	},
}

// applyDefaults writes out what the API server would have filled in.
func applyDefaults(object *unstructured.Unstructured, rules cloud.ClassRules) {
	for field, value := range rules.Defaults {
		if path := fieldpath.Split(field); pools.Get(object.Object, path...) == nil {
			pools.Set(object.Object, runtime.DeepCopyJSONValue(value), path...)
		}
	}
}

// patchable returns the part of an object that an annotation can change.
func patchable(object *unstructured.Unstructured) map[string]any {
	metadata := map[string]any{}
	for field, entries := range map[string]map[string]string{"labels": object.GetLabels(), "annotations": object.GetAnnotations()} {
		for key, value := range entries {
			if !isBookkeeping(key) {
				pools.Set(metadata, value, field, key)
			}
		}
	}
	return map[string]any{"metadata": metadata, "spec": runtime.DeepCopyJSONValue(object.Object["spec"])}
}

// isBookkeeping reports whether a tool, and not the user, put a label or annotation on an object.
func isBookkeeping(key string) bool {
	domain, _, _ := strings.Cut(key, "/")
	return slices.Contains([]string{"k8s-addon", "app.kubernetes.io/managed-by"}, key) || strings.Contains(domain, "karpenter.") ||
		slices.Contains([]string{"kops-karpenter", "addon.kops.k8s.io", "kubectl.kubernetes.io", "meta.helm.sh"}, domain)
}

// target returns what the group is to render, from the user's object and the one that the group renders unpatched.
// A v1 object is kept to the letter. A v0.x one said less than v1 must, so all that it is silent on stays as rendered.
func target(written, rendered *unstructured.Unstructured, rules cloud.ClassRules, legacy bool) map[string]any {
	want, have := patchable(written), patchable(rendered)
	if legacy {
		want = overlay(have, want, "").(map[string]any)
	}
	for _, field := range rules.Additive {
		if path := fieldpath.Split(field); pools.Get(have, path...) != nil {
			pools.Set(want, overlay(pools.Get(have, path...), pools.Get(want, path...), field), path...)
		}
	}
	for _, field := range rules.Ours {
		if path := fieldpath.Split(field); pools.Get(have, path...) != nil {
			pools.Set(want, pools.Get(have, path...), path...)
		}
	}
	return want
}

// overlay returns top, with whatever base has and top lacks.
func overlay(base, top any, path string) any {
	switch base := base.(type) {
	case map[string]any:
		if top, ok := top.(map[string]any); ok {
			merged := maps.Clone(base)
			for key, value := range top {
				merged[key] = overlay(base[key], value, join(path, key))
			}
			return merged
		}
	case []any:
		if top, ok := top.([]any); ok {
			return overlayList(base, top, path)
		}
	}
	if top == nil {
		return base
	}
	return top
}

func overlayList(base, top []any, path string) []any {
	var id func(entry any) string
	switch path {
	case taintsPath, startupTaintsPath:
		id = func(entry any) string { return identify(entry, mergeKeys[path], path) }
	case requirementsPath:
		id = func(entry any) string { return identify(entry, []string{"key"}, path) }
	case networkTagsPath:
		id = text
	case "spec.blockDeviceMappings":
		// The group's disks spell out EC2's defaults. They do if they contradict nothing.
		if slices.EqualFunc(base, top, func(a, b any) bool { return same(a, overlay(a, b, ""), "") }) {
			return base
		}
		return top
	default:
		return top
	}
	merged := slices.Clone(top)
	for _, entry := range base {
		if !slices.ContainsFunc(top, func(other any) bool { return id(other) == id(entry) }) {
			merged = append(merged, entry)
		}
	}
	return merged
}

// remarks says where the target differs from the user's object, and what it takes from a plain group.
func remarks(written *unstructured.Unstructured, want map[string]any, rules cloud.ClassRules, removed []string, on locator) finding.List {
	var findings finding.List
	var gained []string
	for _, field := range diff(patchable(written), want).changed {
		path := fieldpath.Split(field)
		switch was := pools.Get(written.Object, path...); {
		case field == "spec."+rules.Script, field == "spec.amiFamily", strings.Contains(field, "nodeClassRef"):
		case was != nil && slices.Contains(rules.Ours, field):
			findings = append(findings, on(finding.Warning, field, fmt.Sprintf("it says whose the nodes are, so it becomes %v", pools.Get(want, path...)), ""))
		default:
			parent, _, _ := strings.Cut(field, "[")
			if at := slices.IndexFunc(rules.Additive, func(p string) bool { return strings.HasPrefix(field, p) }); at >= 0 {
				parent = rules.Additive[at]
			}
			gained = append(gained, parent)
		}
	}
	if slices.Sort(gained); len(gained) > 0 {
		findings = append(findings, on(finding.Note, "", "the group adds what its nodes need to "+strings.Join(slices.Compact(gained), ", "), ""))
	}
	if len(removed) > 0 {
		findings = append(findings, on(finding.Note, "", "to render the same object, the annotation takes away the group's own "+strings.Join(removed, ", "),
			"Delete those entries from it to get the defaults, which suit kOps's nodes"))
	}
	return findings
}

// locator makes a finding about a v1 path of the pool or of the class.
type locator func(severity finding.Severity, path, cause, remedy string) finding.Finding
