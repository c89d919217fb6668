package settings

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	yamlv3 "go.yaml.in/yaml/v3"
	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// The limits of one annotation. Values, depth and expanded bytes are counted with every alias expanded.
const (
	maxBytes         = 256 << 10
	maxExpandedBytes = 1 << 20
	maxValues        = 5000
	maxDepth         = 32
)

// booleans are the plain words that kOps and kubectl read as booleans, and YAML 1.2 does not.
var booleans = map[string]bool{"yes": true, "on": true, "no": false, "off": false}

// parseYAML reads one YAML document into JSON's types. An empty one gives nil.
func parseYAML(text string) (any, error) {
	if len(text) > maxBytes {
		return nil, fmt.Errorf("it has %d bytes, and the limit is %d", len(text), maxBytes)
	}
	var result any
	decoder := yamlv3.NewDecoder(strings.NewReader(text))
	r := reader{values: maxValues, bytes: maxExpandedBytes, depth: maxDepth}
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return result, nil
		} else if err != nil {
			return nil, errors.New(strings.TrimPrefix(err.Error(), "yaml: "))
		}
		value, err := r.read(&document)
		switch {
		case err != nil:
			return nil, err
		case value == nil:
		case result != nil:
			return nil, fmt.Errorf("line %d: a second document starts, and only one is allowed", document.Line)
		default:
			result = value
		}
	}
}

// reader turns YAML nodes into JSON's types. Its fields are what is left of each limit.
type reader struct{ values, bytes, depth int }

// fromNode converts a node that kustomize made from bounded input.
func fromNode(node *yaml.RNode) (any, error) {
	if node.IsNil() {
		return nil, nil
	}
	r := reader{values: math.MaxInt, bytes: math.MaxInt, depth: math.MaxInt}
	return r.read(node.YNode())
}

func (r *reader) read(node *yaml.Node) (any, error) {
	r.values, r.bytes, r.depth = r.values-1, r.bytes-len(node.Value), r.depth-1
	defer func() { r.depth++ }()
	switch {
	case r.depth < 0:
		return nil, fmt.Errorf("line %d: it is nested deeper than the limit of %d levels", node.Line, maxDepth)
	case r.values < 0 || r.bytes < 0:
		return nil, fmt.Errorf("with its aliases expanded it is over the limit of %d values or %d bytes", maxValues, maxExpandedBytes)
	}
	switch node.Kind {
	case yaml.DocumentNode:
		return r.read(node.Content[0])
	case yaml.AliasNode:
		return r.read(node.Alias)
	case yaml.MappingNode:
		return r.mapping(node)
	case yaml.SequenceNode:
		list := make([]any, len(node.Content))
		for i, item := range node.Content {
			var err error
			if list[i], err = r.read(item); err != nil {
				return nil, err
			}
		}
		return list, nil
	default:
		return scalar(node)
	}
}

func (r *reader) mapping(node *yaml.Node) (any, error) {
	result := make(map[string]any, len(node.Content)/2)
	var inherited []any
	for pair := range slices.Chunk(node.Content, 2) {
		key := pair[0]
		if key.Kind == yaml.AliasNode {
			key = key.Alias
		}
		if key.Kind != yaml.ScalarNode || key.Value == "" {
			return nil, fmt.Errorf("line %d: a key must be text, and not empty", pair[0].Line)
		}
		r.bytes -= len(key.Value)
		value, err := r.read(pair[1])
		if err != nil {
			return nil, err
		}
		if key.Tag == yaml.MergeTag {
			sources, isList := value.([]any)
			if !isList {
				sources = []any{value}
			}
			inherited = append(inherited, sources...)
			continue
		}
		if _, repeated := result[key.Value]; repeated {
			return nil, fmt.Errorf("line %d: the key %q is repeated", pair[0].Line, key.Value)
		}
		result[key.Value] = value
	}
	for _, source := range inherited {
		fields, ok := source.(map[string]any)
		if !ok {
			return nil, fmt.Errorf("line %d: << must name a mapping", node.Line)
		}
		for key, value := range fields {
			if _, set := result[key]; !set {
				result[key] = value
			}
		}
	}
	return result, nil
}

func scalar(node *yaml.Node) (any, error) {
	switch node.ShortTag() {
	case yaml.NodeTagNull:
		return nil, nil
	case yaml.NodeTagString, "!!timestamp", yaml.MergeTag:
		if value, ok := booleans[strings.ToLower(node.Value)]; ok && node.Style == 0 {
			return value, nil
		}
		return node.Value, nil
	case yaml.NodeTagBool:
		if value := false; node.Decode(&value) == nil {
			return value, nil
		}
	case yaml.NodeTagInt:
		if value := int64(0); node.Decode(&value) == nil {
			return value, nil
		}
	case yaml.NodeTagFloat:
		if value := 0.0; node.Decode(&value) == nil && !math.IsNaN(value) && !math.IsInf(value, 0) {
			if value == math.Trunc(value) && math.Abs(value) <= 1<<53 {
				return int64(value), nil
			}
			return value, nil
		}
	}
	return nil, fmt.Errorf("line %d: JSON cannot hold the value %s %q", node.Line, node.ShortTag(), node.Value)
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
