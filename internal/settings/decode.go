package settings

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// The limits of one annotation. Values, depth and expanded bytes are counted with every alias expanded.
const (
	maxBytes         = 256 << 10
	maxExpandedBytes = 1 << 20
	maxValues        = 5000
	maxDepth         = 32
)

// parseYAML reads one YAML or JSON document into JSON's types. An empty one gives nil.
func parseYAML(text string) (result any, err error) {
	if len(text) > maxBytes {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d", len(text), maxBytes)
	}
	text, problem := input.Tidy(text)
	if problem != nil {
		return nil, inAnnotation(problem)
	}
	for root, problem := range input.Documents(text, &input.Budget{Values: maxValues, Bytes: maxExpandedBytes, Depth: maxDepth}) {
		switch {
		case problem != nil:
			return nil, inAnnotation(problem)
		case input.IsNull(root):
		case result != nil:
			return nil, fmt.Errorf("line %d: a second document starts, and only one is allowed", root.Line)
		default:
			if result, err = input.JSONValue(root); err != nil {
				return nil, err
			}
		}
	}
	return result, nil
}

func inAnnotation(problem *input.Problem) error {
	switch problem.Limit {
	case input.LimitDepth:
		return fmt.Errorf("line %d: it is nested deeper than the limit of %d levels", problem.Line, maxDepth)
	case input.LimitSize:
		return fmt.Errorf("with its aliases expanded it is over the limit of %d values or %d bytes", maxValues, maxExpandedBytes)
	}
	return fmt.Errorf("line %d: %s", problem.Line, strings.TrimPrefix(problem.Cause, "invalid YAML: "))
}

// toNode builds the node directly, with every string quoted, so that no text is read again as YAML.
func toNode(value any) *yaml.Node {
	switch value := value.(type) {
	case map[string]any:
		node := &yaml.Node{Kind: yaml.MappingNode, Tag: yaml.NodeTagMap}
		for _, key := range sortedKeys(value) {
			node.Content = append(node.Content, toNode(key), toNode(value[key]))
		}
		return node
	case []any:
		node := &yaml.Node{Kind: yaml.SequenceNode, Tag: yaml.NodeTagSeq}
		for _, item := range value {
			node.Content = append(node.Content, toNode(item))
		}
		return node
	case string:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: yaml.NodeTagString, Value: value, Style: yaml.DoubleQuotedStyle}
	case bool:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: yaml.NodeTagBool, Value: strconv.FormatBool(value)}
	case float64:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: yaml.NodeTagFloat, Value: strconv.FormatFloat(value, 'e', -1, 64)}
	case nil:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: yaml.NodeTagNull, Value: "null"}
	default:
		return &yaml.Node{Kind: yaml.ScalarNode, Tag: yaml.NodeTagInt, Value: fmt.Sprint(value)}
	}
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }

// Field spells a path inside an annotation as findings do. An empty path gives the annotation itself.
func Field(annotation, path string) string {
	return place{field: "metadata.annotations[" + annotation + "]"}.child(path).field
}

// place is a field of a Cluster or InstanceGroup.
type place struct{ object, field string }

func (p place) child(path string) place {
	if path != "" && !strings.HasPrefix(path, "[") {
		path = "." + path
	}
	return place{p.object, p.field + path}
}

func (p place) index(i int) place { return p.child(fmt.Sprintf("[%d]", i)) }

func (p place) onCluster() bool { return strings.HasPrefix(p.object, api.KindCluster+"/") }

// decoder reads typed values out of parsed YAML and collects what is wrong with them.
// Null reads as the zero value, which lets a group undo a Cluster's default.
type decoder struct{ findings finding.List }

func (d *decoder) report(severity finding.Severity, at place, cause, remedy string) {
	d.findings = append(d.findings, finding.Finding{Severity: severity, Object: at.object, Field: at.field, Cause: cause, Remedy: remedy})
}

func (d *decoder) fail(at place, cause, remedy string) { d.report(finding.Error, at, cause, remedy) }

func (d *decoder) yaml(at place, text string) any {
	value, err := parseYAML(text)
	if err != nil {
		d.fail(at, "cannot be read as YAML: "+err.Error(), "Correct it; lines count from the start of the annotation")
	}
	return value
}

// typed returns value as a T, or reports that it should be what the noun says.
func typed[T any](d *decoder, at place, value any, noun string) T {
	result, ok := value.(T)
	if !ok && value != nil {
		d.fail(at, fmt.Sprintf("must be %s, not %s", noun, describe(value)), "Write it as "+noun)
	}
	return result
}

func describe(value any) string {
	switch value := value.(type) {
	case map[string]any:
		return "a mapping"
	case []any:
		return "a list"
	case string:
		// A misplaced text may be a script or a variable.
		return "text"
	default:
		return fmt.Sprint(value)
	}
}

func (d *decoder) text(at place, value any) string { return typed[string](d, at, value, "text") }

func (d *decoder) list(at place, value any) []any { return typed[[]any](d, at, value, "a list") }

func (d *decoder) mapping(at place, value any) map[string]any {
	return typed[map[string]any](d, at, value, "a mapping")
}

// choice reads one of the given words. The first is the default.
func (d *decoder) choice(at place, value any, words ...string) string {
	word := d.text(at, value)
	if slices.Contains(words, word) {
		return word
	}
	if word != "" {
		d.fail(at, fmt.Sprintf("%.40q is not a known value", word), input.SpellingRemedy(word, words))
	}
	return words[0]
}

// readers maps each key of a mapping to what reads it.
type readers map[string]func(at place, value any)

func (d *decoder) fields(at place, value any, known readers) {
	mapping := d.mapping(at, value)
	for _, key := range sortedKeys(mapping) {
		if read := known[key]; read != nil {
			read(at.child(key), mapping[key])
		} else {
			d.fail(at.child(key), "unknown key", input.SpellingRemedy(key, sortedKeys(known)))
		}
	}
}
