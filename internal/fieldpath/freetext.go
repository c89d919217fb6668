// Package freetext knows where a spec, and the files made from it, hold what may be secret.
// It goes by where a value stands, since a variable's name says nothing of what it holds.
package fieldpath

import (
	"regexp"
	"slices"
)

// Hidden stands in place of a value.
const Hidden = "(not shown)"

// fields matches the fields of kOps, nodeup, Kubernetes and the NodeClasses below which the user may put anything.
var fields = regexp.MustCompile(`(?i)^(` +
	`content|manifest|patch|command|args|\w*extraArgs|environment|userData|startupScript|annotations|podAnnotations|data|stringData|binaryData|` +
	`configOverride|configAdditions|additionalConfig|externalCoreFile|\w*extraConfig|additionalPolicies|inlinePolicy|` +
	`\w*(password|secret|token))$`)

// MayBeSecret reports whether the value at a path, as fieldpath.Split gives it, may be secret.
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
