package input

import (
	"bytes"
	"fmt"
	"iter"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// lineEnds also drops the byte order marks that joining files leaves at the start of a line.
var lineEnds = strings.NewReplacer("\r\n\ufeff", "\n", "\n\ufeff", "\n", "\r\r\n", "\n", "\r\n", "\n", "\r", "\n")

// decodeText returns the file as UTF-8 with plain line ends. Bytes that are no character become U+FFFD,
// and the text counts as damaged: that is harmless in a comment, and an error in a value.
func decodeText(data []byte) (text string, damaged bool, problem *fileProblem) {
	if wide := wideEncoding(data); wide != nil {
		decoded, err := wide.NewDecoder().Bytes(data)
		if err != nil {
			return "", false, &fileProblem{cause: fmt.Sprintf("cannot decode the file: %v", err), remedy: "Save it as UTF-8"}
		}
		data, damaged = decoded, bytes.ContainsRune(decoded, utf8.RuneError)
	} else if !utf8.Valid(data) {
		data, damaged = bytes.ToValidUTF8(data, []byte(string(utf8.RuneError))), true
	}
	// Some Windows tools end a file with Ctrl-Z.
	text = lineEnds.Replace(strings.TrimRight(strings.TrimLeft(string(data), "\ufeff"), "\x1a\x00"))

	if i := strings.IndexFunc(text, func(r rune) bool { return r < ' ' && r != '\n' && r != '\t' }); i >= 0 {
		return "", false, &fileProblem{
			line:  1 + strings.Count(text[:i], "\n"),
			cause: fmt.Sprintf("the file holds the control character %U", text[i]), remedy: "Remove it, or save the file as plain text",
		}
	}
	return text, damaged, nil
}

// wideEncoding tells UTF-16 and UTF-32 by the byte order mark, or by the zero bytes of a first character in ASCII.
func wideEncoding(data []byte) encoding.Encoding {
	if len(data) < 2 {
		return nil
	}
	switch head := string(data[:min(len(data), 4)]); {
	case strings.HasPrefix(head, "\x00\x00"):
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	case head == "\xff\xfe\x00\x00" || head[1:] == "\x00\x00\x00":
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	case head[:2] == "\xfe\xff" || head[0] == 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	case head[:2] == "\xff\xfe" || head[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	}
	return nil
}

// countEntries bounds the keys and list items of a text from above, before a parser spends memory on each.
func countEntries(text string) int {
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
