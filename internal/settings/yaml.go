package settings

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/input"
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
