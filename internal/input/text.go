package input

import (
	"fmt"
	"iter"
	"strings"
	"unicode/utf8"
)

// Problem is a fault in a text, which no field can be blamed for.
type Problem struct {
	Line          int
	Cause, Remedy string
	// Limit says which limit the text passes, if that is the fault.
	Limit Limit
}

func (p *Problem) Error() string { return fmt.Sprintf("line %d: %s", p.Line, p.Cause) }

// lineEnds also drops the byte order marks that joining files leaves at the start of a line.
var lineEnds = strings.NewReplacer("\r\n\ufeff", "\n", "\n\ufeff", "\n", "\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// Tidy returns the text with plain line ends, as Read takes it.
func Tidy(text string) (string, *Problem) {
	// Some Windows tools end a file with Ctrl-Z.
	text = lineEnds.Replace(strings.TrimRight(strings.TrimLeft(text, "\ufeff"), "\x1a\x00"))
	if i := strings.IndexFunc(text, func(r rune) bool { return r < ' ' && r != '\n' && r != '\t' }); i >= 0 {
		return "", &Problem{
			Line:  1 + strings.Count(text[:i], "\n"),
			Cause: fmt.Sprintf("the file holds the control character %U", text[i]), Remedy: "Remove it, or save the file as plain text in UTF-8",
		}
	}
	return text, nil
}

// CountEntries bounds the keys and list items of a text from above, before a parser spends memory on each.
func CountEntries(text string) int {
	count := 0
	for line := range strings.Lines(text) {
		// With a quote in it, what looks like a comment could be the end of a string. The parser knows three more line ends.
		if isBlank(line) && !strings.ContainsAny(line, "\"'\u0085\u2028\u2029") {
			continue
		}
		for i := range len(line) {
			switch line[i] {
			case ',', '[', '{':
				count++
			case ':', '-', '?':
				if i+1 == len(line) || line[i+1] <= ' ' || line[i+1] >= utf8.RuneSelf {
					count++
				}
			}
		}
	}
	return count
}

// isBlank reports whether the line holds nothing but a comment.
func isBlank(line string) bool {
	line = strings.TrimLeft(line, " \t\n")
	return line == "" || line[0] == '#'
}

// section is the text between two document markers.
type section struct {
	text string
	// line is the number, in the file, of the text's first line.
	line int
}

// sections cuts the text at its document markers, which YAML allows nowhere else at the start of a line.
// Each section is parsed alone, so that a syntax error in one does not hide the faults of the next.
func sections(text string) iter.Seq[section] {
	return func(yield func(section) bool) {
		start, startLine := -1, 0
		offset, number := 0, 0
		for line := range strings.Lines(text) {
			number++
			content := line
			if isMarker(line) {
				if start >= 0 && !yield(section{text[start:offset], startLine}) {
					return
				}
				start, content = -1, line[len("---"):]
			}
			offset += len(line)
			if start < 0 && !isBlank(content) && !strings.HasPrefix(content, "%YAML") {
				start, startLine = offset-len(content), number
			}
		}
		if start >= 0 {
			yield(section{text[start:], startLine})
		}
	}
}

func isMarker(line string) bool {
	return (strings.HasPrefix(line, "---") || strings.HasPrefix(line, "...")) && (len(line) == 3 || line[3] <= ' ')
}
