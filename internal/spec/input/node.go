package input

import (
	"slices"

	"go.yaml.in/yaml/v3"
)

const (
	tagString = "!!str"
	tagNull   = "!!null"
	tagMerge  = "!!merge"
)

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool {
	return n.Kind == yaml.ScalarNode && n.ShortTag() == tagNull
}

// entry is one key of a mapping, with its aliases resolved.
type entry struct{ key, value *yaml.Node }

// entries lists a mapping's own keys, repeats included, and then those that "<<" merges in and it does not set itself.
// A "<<" that names anything but mappings stays as a key. Anything but a mapping has no entries.
func entries(n *yaml.Node) []entry {
	if n == nil || n.Kind != yaml.MappingNode {
		return nil
	}
	var own []entry
	var bases []*yaml.Node
	for pair := range slices.Chunk(n.Content, 2) {
		e := entry{resolve(pair[0]), resolve(pair[1])}
		merged := []*yaml.Node{e.value}
		if e.value.Kind == yaml.SequenceNode {
			merged = e.value.Content
		}
		if e.key.Tag == tagMerge && !slices.ContainsFunc(merged, func(base *yaml.Node) bool { return resolve(base).Kind != yaml.MappingNode }) {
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
		setBy[e.key.Value] = -1
	}
	for i, base := range bases {
		for _, e := range entries(resolve(base)) {
			if by, set := setBy[e.key.Value]; !set || by == i {
				setBy[e.key.Value] = i
				own = append(own, e)
			}
		}
	}
	return own
}

// child returns the value under the keys, or nil.
func child(n *yaml.Node, keys ...string) *yaml.Node {
	for _, key := range keys {
		all := entries(n)
		i := slices.IndexFunc(all, func(e entry) bool { return e.key.Value == key })
		if i < 0 {
			return nil
		}
		n = all[i].value
	}
	return n
}

// textAt returns the scalar under the keys, or "".
func textAt(n *yaml.Node, keys ...string) string {
	if n = child(n, keys...); n == nil || isNull(n) {
		return ""
	}
	return n.Value
}

func hasAnchor(n *yaml.Node) bool {
	return n.Anchor != "" || slices.ContainsFunc(n.Content, hasAnchor)
}
