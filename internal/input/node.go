package input

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

const (
	tagString = "!!str"
	tagFloat  = "!!float"
	tagNull   = "!!null"
	tagMerge  = "!!merge"
)

// Resolve follows an alias.
func Resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

// IsNull reports whether the node is null or empty.
func IsNull(n *yaml.Node) bool {
	return n.Kind == yaml.ScalarNode && n.ShortTag() == tagNull
}

// Entry is one key of a mapping, with its aliases resolved.
type Entry struct{ Key, Value *yaml.Node }

// Entries lists a mapping's own keys, repeats included, and then those that "<<" merges in and it does not set itself.
// A "<<" that names anything but mappings stays as a key. Anything but a mapping has no entries.
func Entries(n *yaml.Node) []Entry {
	if n == nil || n.Kind != yaml.MappingNode {
		return nil
	}
	var own []Entry
	var bases []*yaml.Node
	for pair := range slices.Chunk(n.Content, 2) {
		e := Entry{Resolve(pair[0]), Resolve(pair[1])}
		merged := []*yaml.Node{e.Value}
		if e.Value.Kind == yaml.SequenceNode {
			merged = e.Value.Content
		}
		if e.Key.Tag == tagMerge && !slices.ContainsFunc(merged, func(base *yaml.Node) bool { return Resolve(base).Kind != yaml.MappingNode }) {
			bases = append(bases, merged...)
		} else {
			own = append(own, e)
		}
	}
	if len(bases) == 0 {
		return own
	}

	// setBy holds the mapping that each key is taken from, so that a repeat within that mapping stays in sight.
	setBy := map[string]int{}
	for _, e := range own {
		setBy[e.Key.Value] = -1
	}
	for i, base := range bases {
		for _, e := range Entries(Resolve(base)) {
			if by, set := setBy[e.Key.Value]; !set || by == i {
				setBy[e.Key.Value] = i
				own = append(own, e)
			}
		}
	}
	return own
}

// Child returns the value under the keys, or nil.
func Child(n *yaml.Node, keys ...string) *yaml.Node {
	for _, key := range keys {
		all := Entries(n)
		i := slices.IndexFunc(all, func(e Entry) bool { return e.Key.Value == key })
		if i < 0 {
			return nil
		}
		n = all[i].Value
	}
	return n
}

// TextAt returns the scalar under the keys, or "".
func TextAt(n *yaml.Node, keys ...string) string {
	if n = Child(n, keys...); n == nil || IsNull(n) {
		return ""
	}
	return n.Value
}
