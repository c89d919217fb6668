package input

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Documents yields the root of each document of a tidy text, or what is wrong with the document. It charges each to the budget.
// It is the one reader of the YAML and JSON that users write, in spec files and in annotations.
func Documents(text string, budget *Budget) iter.Seq2[*yaml.Node, *Problem] {
	return func(yield func(*yaml.Node, *Problem) bool) {
		for section := range sections(text) {
			for root, problem := range section.parse() {
				if problem == nil {
					problem = budget.Spend(root)
				}
				if !yield(root, problem) {
					return
				}
			}
		}
	}
}

// parse yields the section's one YAML document, or its JSON values.
func (s section) parse() iter.Seq2[*yaml.Node, *Problem] {
	return func(yield func(*yaml.Node, *Problem) bool) {
		if !isJSON(s.text) {
			// "create cluster --dry-run -o json" prints the items of an array without its brackets.
			if !strings.HasPrefix(s.text, "{") || !isJSON("["+s.text+"]") {
				yield(s.parseYAML())
				return
			}
			s.text = "[" + s.text + "]"
		}
		p := &jsonParser{text: s.text, line: s.line, decoder: json.NewDecoder(strings.NewReader(s.text))}
		p.decoder.UseNumber()
		for p.decoder.More() {
			root, err := p.value()
			if err != nil {
				yield(nil, &Problem{Line: p.line, Cause: fmt.Sprintf("invalid JSON: %v", err)})
				return
			}
			if !yield(root, nil) {
				return
			}
		}
	}
}

func (s section) parseYAML() (*yaml.Node, *Problem) {
	var document, rest yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(s.text))
	if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
		return &yaml.Node{Kind: yaml.ScalarNode, Line: s.line}, nil
	} else if err != nil {
		return nil, s.syntaxProblem(err)
	}
	// The decoder stops where the first value ends, as when later lines are indented less than the first.
	if err := decoder.Decode(&rest); !errors.Is(err, io.EOF) {
		problem := &Problem{Line: s.line + max(rest.Line, 1) - 1}
		if err != nil {
			problem = s.syntaxProblem(err)
		}
		problem.Cause = "invalid YAML: more text follows the end of the document"
		problem.Remedy = "Check the indentation, or put a line of --- between two documents"
		return nil, problem
	}
	shiftLines(&document, s.line-1)
	return document.Content[0], nil
}

func shiftLines(n *yaml.Node, by int) {
	n.Line += by
	for _, child := range n.Content {
		shiftLines(child, by)
	}
}

var (
	syntaxError   = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)$`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
	// pasted matches what editors, web pages and chats put into YAML, where the parser's error would not name it.
	pasted = []struct {
		pattern *regexp.Regexp
		remedy  string
	}{
		{regexp.MustCompile("(?m)^```"), "Line %d is a Markdown fence: remove it"},
		{regexp.MustCompile(`(?m)^[ \t]*/[/*]`), "Line %d is a comment that neither JSON nor YAML has: remove it"},
		{regexp.MustCompile(`(?m)^ *\t`), "Line %d is indented with a tab: use spaces"},
		{regexp.MustCompile(`(?m)(^ *|[:-])\x{a0}`), "Line %d has a no-break space: use a plain one"},
	}
)

// syntaxProblem puts the parser's error into the user's terms.
func (s section) syntaxProblem(err error) *Problem {
	parts := syntaxError.FindStringSubmatch(err.Error())
	line, _ := strconv.Atoi(parts[1])
	problem := &Problem{Line: s.line + max(line, 1) - 1, Cause: "invalid YAML: " + parts[2]}
	lineAt := func(offset int) int { return s.line + strings.Count(s.text[:max(offset, 0)], "\n") }

	if anchor := unknownAnchor.FindStringSubmatch(parts[2]); anchor != nil {
		problem.Line = lineAt(strings.Index(s.text, "*"+anchor[1]))
		problem.Cause = fmt.Sprintf("the alias *%s has no anchor earlier in its document", anchor[1])
		problem.Remedy = "An anchor does not reach past ---. Repeat it, or make the objects items of one List"
	} else if strings.Contains(parts[2], "exceeded max depth") {
		problem.Limit = LimitDepth
	}
	for _, suspect := range pasted {
		if at := suspect.pattern.FindStringIndex(s.text); problem.Remedy == "" && at != nil && lineAt(at[0]) <= problem.Line+1 {
			problem.Remedy = fmt.Sprintf(suspect.remedy, lineAt(at[0]))
		}
	}
	return problem
}

// isJSON reports whether the text is a series of JSON values. YAML parsers take neither a series nor all of JSON's escapes.
func isJSON(text string) bool {
	if text = strings.TrimSpace(text); text == "" || (text[0] != '{' && text[0] != '[') {
		return false
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	for {
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return errors.Is(err, io.EOF)
		}
	}
}

// jsonParser turns valid JSON into the nodes that the YAML parser makes, with their lines.
type jsonParser struct {
	text         string
	decoder      *json.Decoder
	offset, line int
}

func (p *jsonParser) value() (*yaml.Node, error) {
	token, err := p.decoder.Token()
	if err != nil {
		return nil, err
	}
	end := int(p.decoder.InputOffset())
	p.line += strings.Count(p.text[p.offset:end], "\n")
	p.offset = end

	n := &yaml.Node{Kind: yaml.ScalarNode, Line: p.line}
	switch token := token.(type) {
	case nil:
		n.Value = "null"
	case string:
		n.Value, n.Style, n.Tag = token, yaml.DoubleQuotedStyle, tagString
	case json.Delim:
		if n.Kind = yaml.MappingNode; token == '[' {
			n.Kind = yaml.SequenceNode
		}
		for p.decoder.More() {
			child, err := p.value()
			if err != nil {
				return nil, err
			}
			n.Content = append(n.Content, child)
		}
		_, err = p.decoder.Token()
	default:
		n.Value = fmt.Sprint(token)
	}
	return n, err
}

// Limit is one of the limits of a Budget.
type Limit int

// The limits. A Problem with one has no cause of its own: the caller words it.
const (
	LimitDepth Limit = iota + 1
	LimitSize
)

// Budget bounds documents as they would be with their aliases written out. Values and Bytes are what is left.
type Budget struct{ Values, Bytes, Depth int }

// Spend charges a value to the budget. Once it has passed, a walk over the value is bounded, aliases or not.
func (b *Budget) Spend(n *yaml.Node) *Problem { return b.spend(n, 0) }

func (b *Budget) spend(n *yaml.Node, depth int) *Problem {
	line := n.Line
	n = Resolve(n)
	b.Values, b.Bytes = b.Values-1, b.Bytes-len(n.Value)
	switch {
	case depth > b.Depth:
		return &Problem{Line: line, Limit: LimitDepth}
	case b.Values < 0 || b.Bytes < 0:
		return &Problem{Line: line, Limit: LimitSize}
	}
	for i, item := range n.Content {
		if n.Kind == yaml.MappingNode && i%2 == 0 {
			// A key is not a value.
			b.Values++
		}
		if problem := b.spend(item, depth+1); problem != nil {
			return problem
		}
	}
	return nil
}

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
