// Package policy evaluates the actions and resources of IAM policies. It does not evaluate conditions.
package policy

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"k8s.io/kops/pkg/util/stringorset"
)

// Need is an action, as in "s3:GetObject", and the ARN that it acts on. Without an ARN, the resources of a policy are not evaluated.
type Need struct {
	Action, Resource string
}

func (n Need) String() string {
	if n.Resource == "" {
		return n.Action
	}
	return n.Action + " on resource: " + n.Resource
}

// Statement is one rule of a policy.
type Statement struct {
	Sid, Effect      string
	Action, Resource stringorset.StringOrSet
	Condition        map[string]json.RawMessage
}

// Statements are the rules of all of a role's policies.
type Statements []Statement

// Parse reads a policy document. It refuses elements that it would misjudge, such as NotAction.
func Parse(document string) (Statements, error) {
	var policy struct {
		Version, ID string
		Statement   Statements
	}
	decoder := json.NewDecoder(strings.NewReader(document))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&policy)
	return policy.Statement, err
}

// Allow reports whether some statement allows the need and none denies it. What is not evaluated counts in the caller's favour.
func (statements Statements) Allow(need Need) bool {
	allowed := false
	for _, s := range statements {
		if !slices.ContainsFunc(s.Action.Value(), func(action string) bool { return matches(strings.ToLower(action), strings.ToLower(need.Action)) }) {
			continue
		}
		onResource := slices.ContainsFunc(s.Resource.Value(), func(arn string) bool { return matches(arn, need.Resource) })
		if s.Effect == "Deny" && onResource && len(s.Condition) == 0 {
			return false
		}
		allowed = allowed || s.Effect == "Allow" && (onResource || need.Resource == "")
	}
	return allowed
}

// matches reports whether the text fits a pattern in which * and ? are wildcards.
func matches(pattern, text string) bool {
	expression := strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(regexp.QuoteMeta(pattern))
	return regexp.MustCompile("^" + expression + "$").MatchString(text)
}
