package fieldpath

import (
	"errors"
	"io"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Hidden stands in place of a value.
const Hidden = "(not shown)"

// fields matches the fields of kOps, nodeup, Kubernetes and the NodeClasses below which the user may put anything.
var fields = regexp.MustCompile(`(?i)^(` +
	`content|manifest|patch|command|args|\w*extraArgs|environment|userData|startupScript|annotations|podAnnotations|data|stringData|binaryData|` +
	`configOverride|configAdditions|additionalConfig|externalCoreFile|\w*extraConfig|additionalPolicies|inlinePolicy|` +
	`\w*(password|secret|token))$`)

// MayBeSecret reports whether the value at a path, as fieldpath.Split gives it, may be secret.
// It goes by where a value stands, since a variable's name says nothing of what it holds.
func MayBeSecret(path []string) bool {
	switch {
	case slices.ContainsFunc(path, fields.MatchString):
		return true
	case slices.Contains(path, "env"):
		return len(path) < 3 || path[len(path)-3] != "env" || path[len(path)-1] != "name"
	}
	// An instance's metadata, not an object's.
	return len(path) > 1 && path[0] == "spec" && path[1] == "metadata"
}

var login = regexp.MustCompile(`(://|^|\s)[^/\s@]+:[^/\s]*@|(://)[^/\s@]+@`)

// WithoutLogins hides the user and password in each URL, or host name, of a text.
func WithoutLogins(text string) string { return login.ReplaceAllString(text, "${1}${2}"+Hidden+"@") }

// scalar is where a key or a value starts. It reaches up to the next.
type scalar struct {
	line, column int
	hidden       bool
}

// ShownLines returns what may be shown of each line of a YAML text, or nothing if it is not YAML.
func ShownLines(file string) []string {
	// YAML counts these as line breaks too, so that its positions would not be those of lines.
	if strings.ContainsAny(file, "\r\u0085\u2028\u2029") {
		return nil
	}
	var scalars []scalar
	for decoder := yaml.NewDecoder(strings.NewReader(file)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil
		}
		scalars = appendScalars(scalars, &document, nil)
	}
	lines := strings.Split(file, "\n")
	shown := make([]string, len(lines))
	for i, line := range lines {
		shown[i] = WithoutLogins(line)
	}
	// Backwards, so that the first hidden value of a line decides where it is cut.
	end := len(lines)
	for _, s := range slices.Backward(scalars) {
		if s.hidden {
			shown[s.line] = WithoutLogins(string([]rune(lines[s.line])[:s.column])) + Hidden
			for i := s.line + 1; i < end; i++ {
				if lines[i] != "---" && lines[i] != "" {
					shown[i] = strings.Repeat(" ", indentOf(lines[s.line])+2) + Hidden
				}
			}
		}
		end = s.line
	}
	return shown
}

func indentOf(line string) int { return len(line) - len(strings.TrimLeft(line, " -")) }

func appendScalars(scalars []scalar, n *yaml.Node, path []string) []scalar {
	if n.Kind == yaml.ScalarNode && n.Value != "" {
		// A text of several lines is a file or a script, wherever it stands.
		return append(scalars, scalar{n.Line - 1, n.Column - 1, MayBeSecret(path) || strings.Contains(n.Value, "\n")})
	}
	for i, child := range n.Content {
		switch {
		case n.Kind == yaml.DocumentNode:
			scalars = appendScalars(scalars, child, path)
		case n.Kind == yaml.SequenceNode:
			scalars = appendScalars(scalars, child, append(path, strconv.Itoa(i)))
		case i%2 == 0:
			scalars = append(scalars, scalar{line: child.Line - 1, column: child.Column - 1})
		case n.Content[i-1].Value == "value" && slices.ContainsFunc(n.Content, func(key *yaml.Node) bool { return key.Value == "op" }):
			// An operation of a JSON patch may put its value anywhere.
			scalars = appendScalars(scalars, child, append(path, "patch"))
		default:
			scalars = appendScalars(scalars, child, append(path, n.Content[i-1].Value))
		}
	}
	return scalars
}
