package input

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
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

// JSONValue converts a node of no known type into JSON's types. The node must have passed a Budget, or have no aliases.
func JSONValue(n *yaml.Node) (value any, err error) {
	switch n = Resolve(n); {
	case n.Kind == yaml.MappingNode:
		return mapping(n)
	case n.Kind == yaml.SequenceNode:
		list := make([]any, len(n.Content))
		for i, item := range n.Content {
			if list[i], err = JSONValue(item); err != nil {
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
			values[e.Key.Value], err = JSONValue(e.Value)
		}
		if err != nil {
			return nil, err
		}
	}
	return values, nil
}

// unchecked is the type of a value that the checker passes over.
type unchecked struct{}

// checker turns an object's nodes into JSON values, and reports each one that does not fit its Go type.
type checker struct {
	loader *loader
	object *object
}

func (c *checker) error(n *yaml.Node, path, cause, remedy string) {
	c.loader.error(finding.Finding{Object: c.object.id(), Field: path, File: c.object.file, Line: n.Line, Cause: cause, Remedy: remedy})
}

// value converts the node at path. With a nil type, any shape fits.
func (c *checker) value(n *yaml.Node, t reflect.Type, path string) any {
	n = Resolve(n)
	for t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch {
	case c.loader.stopped || IsNull(n) || t == reflect.TypeFor[unchecked]():
		return nil
	case t == nil || t.Kind() == reflect.Interface:
		return c.anything(n, path)
	case reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()):
		return c.selfDecoding(n, t, path)
	case (t.Kind() == reflect.Struct || t.Kind() == reflect.Map) && n.Kind == yaml.MappingNode:
		return c.mapping(n, t, path)
	case t.Kind() == reflect.Slice && n.Kind == yaml.SequenceNode:
		return c.sequence(n, t.Elem(), path)
	case n.Kind == yaml.ScalarNode:
		if value, ok := fit(c.scalar(n, path), n, t); ok {
			return value
		}
	}
	found, remedy := describe(n), typeRemedy(n, t)
	if n.Kind == yaml.ScalarNode && fieldpath.MayBeSecret(fieldpath.Split(path)) {
		found = "another kind of value"
		if t.Kind() == reflect.String {
			remedy = "Put it in quotes"
		}
	}
	c.error(n, path, fmt.Sprintf("expected %s, found %s", describeType(t), found), remedy)
	return nil
}

func (c *checker) anything(n *yaml.Node, path string) any {
	switch n.Kind {
	case yaml.MappingNode:
		return c.mapping(n, nil, path)
	case yaml.SequenceNode:
		return c.sequence(n, nil, path)
	default:
		return c.scalar(n, path)
	}
}

// hugeExponent matches a quantity that would take minutes to parse.
var hugeExponent = regexp.MustCompile(`[eE][-+]?0*[1-9]\d{2}|^.{64}`)

// selfDecoding checks a quantity, a duration, a time or the like by decoding it.
func (c *checker) selfDecoding(n *yaml.Node, t reflect.Type, path string) any {
	value := c.anything(n, path)
	if t == reflect.TypeFor[resource.Quantity]() && hugeExponent.MatchString(n.Value) {
		c.error(n, path, "the quantity is out of range", "")
		return nil
	}
	data, err := json.Marshal(value)
	if err == nil {
		err = json.Unmarshal(data, reflect.New(t).Interface())
	}
	if err != nil {
		c.error(n, path, fmt.Sprintf("expected %s, found %s", describeType(t), describe(n)), "")
	}
	return value
}

func (c *checker) sequence(n *yaml.Node, item reflect.Type, path string) []any {
	values := make([]any, len(n.Content))
	for i, node := range n.Content {
		itemPath := path + "[" + strconv.Itoa(i) + "]"
		if item != nil && item != reflect.TypeFor[unchecked]() && IsNull(Resolve(node)) {
			c.error(node, itemPath, "the list item is empty", "Fill it in or remove it")
		}
		values[i] = c.value(node, item, itemPath)
	}
	return values
}

func (c *checker) mapping(n *yaml.Node, t reflect.Type, path string) map[string]any {
	values := map[string]any{}
	lines := map[string]int{}
	for _, e := range Entries(n) {
		key := e.Key.Value
		keyPath := strings.TrimPrefix(path+"."+key, ".")
		if (t != nil && t.Kind() == reflect.Map) || strings.Contains(key, ".") {
			keyPath = path + "[" + key + "]"
		}
		if e.Key.Kind != yaml.ScalarNode {
			c.error(e.Key, path, "expected a key, found "+describe(e.Key), "Quote a value that starts with {{, or fill in the template first")
			continue
		}
		if first, repeated := lines[key]; repeated {
			remedy := "Remove one of them"
			if path == "" {
				remedy += ", or put a line of --- between two objects"
			}
			c.error(e.Key, keyPath, fmt.Sprintf("duplicate key, first set on line %d", first), remedy)
			continue
		}
		lines[key] = e.Key.Line
		c.scalar(e.Key, keyPath)

		switch {
		case t == nil:
			values[key] = c.value(e.Value, nil, keyPath)
		case t.Kind() == reflect.Map:
			values[key] = c.value(e.Value, t.Elem(), keyPath)
		case fieldsOf(t)[key] != nil:
			values[key] = c.value(e.Value, fieldsOf(t)[key], keyPath)
		case keyPath == gcpNetworking.new && Child(n, "gce") == nil:
			// The name in v1alpha3 and in --networking is a common slip in v1alpha2, and can mean nothing else.
			values["gce"] = c.value(e.Value, fieldsOf(t)["gce"], keyPath)
			c.loader.findings = append(c.loader.findings, finding.Finding{
				Severity: finding.Note, Object: c.object.id(), Field: keyPath, File: c.object.file, Line: e.Key.Line,
				Cause: "it is read as " + gcpNetworking.old + ", its name in v1alpha2", Remedy: "Rename it, because stock kOps ignores it",
			})
		case path == "" && isAside(e, t):
		case !c.loader.stopped:
			c.error(e.Key, keyPath, "unknown field", c.unknownFieldRemedy(t, key, keyPath))
		}
	}
	return values
}

// isAside reports whether an unknown top-level key is a server's status, or is only there to hold anchors.
func isAside(e Entry, t reflect.Type) bool {
	return e.Key.Value == "status" || (hasAnchor(e.Value) && closestField(t, e.Key.Value) == "")
}

func closestField(t reflect.Type, key string) string {
	return ClosestWord(key, slices.Sorted(maps.Keys(fieldsOf(t))))
}

// unknownFieldRemedy looks for the field in the other API version, under another spelling, and at another depth.
func (c *checker) unknownFieldRemedy(t reflect.Type, key, path string) string {
	o := c.object
	if moved := movedFields(o.kind, o.version, path); len(moved) > 0 {
		return fmt.Sprintf("That is another API version's spelling: %s has %s", o.version, strings.Join(moved, ", "))
	}
	if likely := closestField(t, key); likely != "" {
		return suggest(likely, nil)
	}
	if root := goType(o.group, o.version, o.kind); root != nil {
		if elsewhere := findField(root, key); elsewhere != "" {
			return suggest(elsewhere, nil) + " Check the indentation"
		}
	}
	return "Remove it"
}

// scalar converts a scalar and reports what no JSON value can hold.
func (c *checker) scalar(n *yaml.Node, path string) any {
	if c.object.damaged && strings.ContainsRune(n.Value, utf8.RuneError) {
		c.error(n, path, "the text holds bytes that are not valid in the file's encoding", "Save the file as UTF-8")
	}
	if HasOwnTag(n) {
		c.error(n, path, fmt.Sprintf("unknown YAML tag %q", n.Tag), "Quote a value that starts with !")
	}
	return Scalar(n)
}

// fit reports whether a field of type t can hold the scalar, and returns the value to put there.
func fit(value any, n *yaml.Node, t reflect.Type) (any, bool) {
	zero := reflect.Zero(t)
	switch v := value.(type) {
	case string:
		return v, t.Kind() == reflect.String || t == reflect.TypeFor[[]byte]()
	case bool:
		// In a text field, a subnet named "n" or a label "on" is just that word.
		if IsOldBoolean(n) && t.Kind() == reflect.String {
			return n.Value, true
		}
		return v, t.Kind() == reflect.Bool
	case int64:
		return v, zero.CanFloat() || (zero.CanInt() && !zero.OverflowInt(v)) || (zero.CanUint() && v >= 0 && !zero.OverflowUint(uint64(v)))
	default:
		return v, zero.CanFloat()
	}
}

func hasAnchor(n *yaml.Node) bool {
	return n.Anchor != "" || slices.ContainsFunc(n.Content, hasAnchor)
}

// fieldCache maps a struct type to its fields, which never change.
var fieldCache sync.Map

func describe(n *yaml.Node) string {
	switch n.Kind {
	case yaml.MappingNode:
		return "a mapping"
	case yaml.SequenceNode:
		return "a list"
	}
	if _, ok := Scalar(n).(string); !ok {
		return fmt.Sprintf("%.40s", n.Value)
	}
	// A misplaced value may be a key or a password, so a long one is not shown.
	if len(n.Value) > 40 {
		return "a long text"
	}
	return fmt.Sprintf("the text %q", n.Value)
}
