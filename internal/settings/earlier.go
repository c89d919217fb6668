package settings

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/samber/lo"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

// nodeSettings are the settings that say what nodes are made from.
var nodeSettings = []string{"images", "followImage", "compatibility", "spread"}

// WithEarlierNodes returns a group's annotations with what its nodes are made from as it was earlier. All else stays as it is now.
func WithEarlierNodes(now, earlier map[string]string) map[string]string {
	return lo.OmitByValues(lo.Assign(now, map[string]string{
		api.NodeClassAnnotation: earlier[api.NodeClassAnnotation],
		api.SettingsAnnotation:  mix(now[api.SettingsAnnotation], earlier[api.SettingsAnnotation], splitSettings),
		api.NodePoolAnnotation:  mix(now[api.NodePoolAnnotation], earlier[api.NodePoolAnnotation], splitPoolPatch),
	}), []string{""})
}

// mix takes the part about nodes from the earlier text and the rest from today's. Where one of the two will do, it keeps that with its comments.
func mix(now, earlier string, split func(any) (nodes, rest any)) string {
	var is, was any
	if yaml.Unmarshal([]byte(now), &is) != nil || yaml.Unmarshal([]byte(earlier), &was) != nil {
		return earlier
	}
	nodesNow, rest := split(is)
	nodes, restEarlier := split(was)
	switch {
	case reflect.DeepEqual(nodes, nodesNow):
		return now
	case reflect.DeepEqual(rest, restEarlier):
		return earlier
	}
	joined, ok := join(nodes, rest)
	if !ok {
		// A mapping and a list of operations cannot be one patch.
		return earlier
	}
	if joined == nil {
		return ""
	}
	text, _ := yaml.Marshal(joined) // It has just been read.
	return string(text)
}

func join(a, b any) (_ any, ok bool) {
	first, aIsMap := a.(map[string]any)
	second, bIsMap := b.(map[string]any)
	head, aIsList := a.([]any)
	tail, bIsList := b.([]any)
	switch {
	case a == nil || b == nil:
		return lo.Ternary(a == nil, b, a), true
	case aIsMap && bIsMap:
		joined := maps.Clone(first)
		for key, value := range second {
			if joined[key], ok = join(first[key], value); !ok {
				return nil, false
			}
		}
		return joined, true
	}
	return slices.Concat(head, tail), aIsList && bIsList
}

func splitSettings(value any) (nodes, rest any) {
	fields, _ := value.(map[string]any)
	return orNil(lo.PickByKeys(fields, nodeSettings)), orNil(lo.OmitByKeys(fields, nodeSettings))
}

func splitPoolPatch(value any) (nodes, rest any) {
	if operations, isList := value.([]any); isList {
		ofNodes, others := lo.FilterReject(operations, func(o any, _ int) bool { return strings.HasPrefix(fieldpath.Text(o, "path"), "/spec/template") })
		return lo.Ternary[any](len(ofNodes) == 0, nil, ofNodes), lo.Ternary[any](len(others) == 0, nil, others)
	}
	fields, _ := value.(map[string]any)
	spec, _ := fields["spec"].(map[string]any)
	if template := spec["template"]; template != nil {
		nodes = map[string]any{"spec": map[string]any{"template": template}}
	}
	others := lo.OmitByKeys(fields, []string{"spec"})
	if spec := orNil(lo.OmitByKeys(spec, []string{"template"})); spec != nil {
		others["spec"] = spec
	}
	return nodes, orNil(others)
}

func orNil(fields map[string]any) any { return lo.Ternary[any](len(fields) == 0, nil, fields) }
