package document

import (
	"fmt"
	"math"
	"strings"

	"go.yaml.in/yaml/v3"
)

// oldBooleans are plain words that YAML 1.1, which kOps reads, takes for true and false.
var oldBooleans = map[string]bool{
	"y": true, "Y": true, "yes": true, "Yes": true, "YES": true, "on": true, "On": true, "ON": true,
	"n": false, "N": false, "no": false, "No": false, "NO": false, "off": false, "Off": false, "OFF": false,
}

// IsOldBoolean reports whether the node is such a word. In a field that holds text, it is just that word.
func IsOldBoolean(n *yaml.Node) bool {
	_, ok := oldBooleans[n.Value]
	return ok && n.Style == 0
}

// Scalar returns a string, bool, int64 or float64, as Kubernetes would read the node.
func Scalar(n *yaml.Node) any {
	if IsOldBoolean(n) {
		return oldBooleans[n.Value]
	}
	var value any
	if n.ShortTag() == tagString || n.Decode(&value) != nil {
		return n.Value
	}
	switch v := value.(type) {
	case bool, string, int64:
		return v
	case int:
		return int64(v)
	case uint64:
		return float64(v)
	case float64:
		if v == math.Trunc(v) && math.Abs(v) < 1<<53 {
			return int64(v)
		}
		if !math.IsInf(v, 0) && !math.IsNaN(v) {
			return v
		}
	}
	return n.Value
}

// HasOwnTag reports whether the node has a tag that is not YAML's, such as !Ref.
func HasOwnTag(n *yaml.Node) bool {
	return n.Style&yaml.TaggedStyle != 0 && !strings.HasPrefix(n.Tag, "!!")
}

// Value converts a node of no known type into JSON's types. The node must have passed a Budget, or have no aliases.
func Value(n *yaml.Node) (value any, err error) {
	switch n = Resolve(n); {
	case n.Kind == yaml.MappingNode:
		return mapping(n)
	case n.Kind == yaml.SequenceNode:
		list := make([]any, len(n.Content))
		for i, item := range n.Content {
			if list[i], err = Value(item); err != nil {
				return nil, err
			}
		}
		return list, nil
	case IsNull(n):
		return nil, nil
	case IsOldBoolean(n) && len(n.Value) == 1:
		// With no type to go by, a letter is likelier a label's value than a switch.
		return n.Value, nil
	}
	value = Scalar(n)
	if _, isText := value.(string); HasOwnTag(n) || isText && n.ShortTag() == tagFloat {
		return nil, &Problem{Line: n.Line, Cause: fmt.Sprintf("JSON cannot hold the value %s %q", n.ShortTag(), n.Value)}
	}
	return value, nil
}

func mapping(n *yaml.Node) (any, error) {
	values := make(map[string]any, len(n.Content)/2)
	for _, e := range Entries(n) {
		var err error
		switch _, repeated := values[e.Key.Value]; {
		case e.Key.Kind != yaml.ScalarNode || e.Key.Value == "":
			err = &Problem{Line: e.Key.Line, Cause: "a key must be text, and not empty"}
		case e.Key.Tag == tagMerge:
			err = &Problem{Line: n.Line, Cause: "<< must name a mapping"}
		case repeated:
			err = &Problem{Line: e.Key.Line, Cause: fmt.Sprintf("the key %q is repeated", e.Key.Value)}
		default:
			values[e.Key.Value], err = Value(e.Value)
		}
		if err != nil {
			return nil, err
		}
	}
	return values, nil
}
