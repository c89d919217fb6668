package input

import (
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// Locate returns the findings with the file and line of each field that was read from these files, and its path as
// the object's API version spells it. For a field that the file does not set, the line is that of the nearest parent.
func (s *Specs) Locate(findings finding.List) finding.List {
	byID := map[string]*object{}
	for _, o := range s.objects {
		if byID[o.id()] == nil || o.isKops() {
			byID[o.id()] = o
		}
	}
	located := slices.Clone(findings)
	for i := range located {
		f := &located[i]
		o := byID[f.Object]
		if o == nil || f.File != "" {
			continue
		}
		if o.isKops() {
			f.Field = respell(o.kind, o.version, f.Field)
		}
		f.File, f.Line = o.file, o.line(f.Field)
	}
	return located
}

// line returns the line of the field, or of as much of its path as the object has.
func (o *object) line(path string) int {
	return lineOf(o.root, o.root.Line, path)
}

func lineOf(n *yaml.Node, line int, path string) int {
	if path == "" {
		return line
	}
	segment, rest, _ := nextSegment(path)
	switch n.Kind {
	case yaml.MappingNode:
		for _, e := range Entries(n) {
			if e.Key.Value == segment {
				return lineOf(e.Value, e.Key.Line, rest)
			}
			// Paths from kOps's validation put a dot before a map key, though the key has dots itself.
			if rest, ok := cutField(path, "."+e.Key.Value); ok {
				return lineOf(e.Value, e.Key.Line, rest)
			}
		}
	case yaml.SequenceNode:
		for i, item := range n.Content {
			if item := Resolve(item); segment == strconv.Itoa(i) || segment == TextAt(item, "name") {
				return lineOf(item, item.Line, rest)
			}
		}
	case yaml.ScalarNode:
		// An annotation holds YAML of its own, and a literal block keeps its lines.
		if n.Style == yaml.LiteralStyle {
			for root, problem := range Documents(n.Value, newBudget()) {
				if problem == nil {
					return n.Line + lineOf(root, line-n.Line, path)
				}
			}
		}
	}
	return line
}
