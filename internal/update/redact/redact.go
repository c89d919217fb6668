// Package redact takes what may be secret out of kOps's dry-run report, which shows stored files and user data as line diffs.
package redact

import (
	"regexp"
	"slices"
	"strings"
)

const hidden = "(not shown)"

var (
	// field matches a line of block YAML up to its key.
	field = regexp.MustCompile(`^(\s*(?:- )*)([\w./-]+):(?: |$)`)
	// freeText names the fields that hold whatever the user put there.
	freeText   = regexp.MustCompile(`^(content|manifest|environment|configOverride|configAdditions|kops-karpenter/.*|.*/last-applied-configuration)$`)
	secretName = regexp.MustCompile(`(?i)(password|secret|token|(api|access|private)_?key)"?$`)
	urlLogin   = regexp.MustCompile(`(://|host: )[^/\s@]+@`)
	privateKey = regexp.MustCompile(`(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(-----END [A-Z ]*PRIVATE KEY-----|$)`)
)

// shownLines maps each line of the YAML files to what may be shown of it.
// It goes by indentation, so that it also sees into YAML that a ConfigMap holds as text.
func shownLines(files ...string) map[string]string {
	shown := map[string]string{}
	for _, file := range files {
		// The lines of a key are left out, and a line that is not known is hidden.
		for document := range strings.SplitSeq(privateKey.ReplaceAllString(file, ""), "\n---\n") {
			lines := strings.Split(document, "\n")
			for i, text := range hideFields(lines) {
				if _, known := shown[lines[i]]; !known || text != lines[i] {
					shown[lines[i]] = text
				}
			}
		}
	}
	return shown
}

// hideFields returns what may be shown of each line of one document.
func hideFields(lines []string) []string {
	isSecret := slices.Contains(lines, "kind: Secret")
	shown := make([]string, len(lines))
	// within is the column of the hidden field that the line may still belong to.
	within, secretVariable := -1, false
	for i, line := range lines {
		text := strings.TrimLeft(line, " ")
		indent := len(line) - len(text)
		if within >= 0 && (text == "" || indent > within || indent == within && strings.HasPrefix(text, "- ")) {
			if text != "" {
				shown[i] = strings.Repeat(" ", within+2) + hidden
			}
			continue
		}
		within, shown[i] = -1, urlLogin.ReplaceAllString(line, "${1}"+hidden+"@")
		match := field.FindStringSubmatch(line)
		if match == nil {
			continue
		}
		lead, key := match[1], match[2]
		if freeText.MatchString(key) || secretName.MatchString(key) || secretVariable && key == "value" || isSecret && (key == "data" || key == "stringData") {
			within, shown[i] = len(lead), lead+key+": "+hidden
		}
		secretVariable = key == "name" && secretName.MatchString(line)
	}
	return shown
}
