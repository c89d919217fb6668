package fakegce

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"regexp"
	"strings"
)

// linkPrefix turns a resource's path into its self link.
const linkPrefix = "https://www.googleapis.com/compute/v1/"

// resource is any JSON object of the APIs, which share a few fields and little else.
type resource = map[string]any

func parse(body []byte) (resource, error) {
	r := resource{}
	if len(body) == 0 {
		return r, nil
	}
	return r, json.Unmarshal(body, &r)
}

// convert copies between a resource and one of the client's types.
func convert[T any](from any) T {
	var to T
	data, err := json.Marshal(from)
	if err == nil {
		err = json.Unmarshal(data, &to)
	}
	if err != nil {
		panic(err)
	}
	return to
}

// text returns the field at a dotted path, or "".
func text(r resource, field string) string {
	if first, rest, nested := strings.Cut(field, "."); nested {
		child, _ := r[first].(resource)
		return text(child, rest)
	}
	if r[field] == nil {
		return ""
	}
	return fmt.Sprint(r[field])
}

func list(r resource, field string) []any {
	items, _ := r[field].([]any)
	return items
}

// collectionOf returns "instances" for "projects/p/zones/z/instances/name".
func collectionOf(resourcePath string) string { return path.Base(path.Dir(resourcePath)) }

// scopeOf returns "zones/z" for "projects/p/zones/z/instances/name".
func scopeOf(resourcePath string) string {
	return strings.SplitN(path.Dir(path.Dir(resourcePath)), "/", 3)[2]
}

// referenceFields are the fields, at any depth, by which one resource keeps another in use.
var referenceFields = map[string]bool{
	"network": true, "subnetwork": true, "instanceTemplate": true, "healthChecks": true,
	"group": true, "backendService": true, "target": true, "targetPools": true, "source": true,
}

// references expands each reference in the value to a full link, as Compute does, and returns the paths referred to.
func references(value any, project string) []string {
	var paths []string
	var walk func(value any, isReference bool) any
	walk = func(value any, isReference bool) any {
		switch v := value.(type) {
		case resource:
			for field, child := range v {
				if field != "labels" {
					v[field] = walk(child, referenceFields[field])
				}
			}
		case []any:
			for i, child := range v {
				v[i] = walk(child, isReference)
			}
		case string:
			if isReference && v != "" {
				target := pathOf(v, project)
				paths = append(paths, strings.Replace(target, "/instanceGroups/", "/instanceGroupManagers/", 1))
				return linkPrefix + target
			}
		}
		return value
	}
	walk(value, false)
	return paths
}

// pathOf turns a full or partial link into a path.
func pathOf(link, project string) string {
	if _, rest, ok := strings.Cut(link, "projects/"); ok {
		return "projects/" + rest
	}
	return "projects/" + project + "/" + link
}

func projectOf(resourcePath string) string { return strings.Split(resourcePath, "/")[1] }

var (
	validName       = regexp.MustCompile(`^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$`)
	validLabelKey   = regexp.MustCompile(`^[a-z][-_a-z0-9]{0,62}$`)
	validLabelValue = regexp.MustCompile(`^[-_a-z0-9]{0,63}$`)
	filterTerm      = regexp.MustCompile(`^\(?([-\w.]+) ?(:|=| eq) ?"?([-\w.*]+)"?\)?$`)
)

func checkLabels(r resource) error {
	if properties, ok := r["properties"].(resource); ok {
		r = properties
	}
	labels, _ := r["labels"].(resource)
	for key, value := range labels {
		if !validLabelKey.MatchString(key) || !validLabelValue.MatchString(fmt.Sprint(value)) {
			return fmt.Errorf("the label %s=%s is not valid", key, value)
		}
	}
	return nil
}

// parseFilter knows "=", "field:value", "field:*" and "eq" with a regular expression, joined by AND and OR.
// As in Compute, OR binds the tighter.
func parseFilter(filter string) (func(resource) bool, error) {
	if filter == "" {
		return func(resource) bool { return true }, nil
	}
	for _, operator := range []string{" AND ", " OR "} {
		first, rest, joined := strings.Cut(filter, operator)
		if !joined {
			continue
		}
		left, leftErr := parseFilter(first)
		right, rightErr := parseFilter(rest)
		if operator == " AND " {
			return func(r resource) bool { return left(r) && right(r) }, errors.Join(leftErr, rightErr)
		}
		return func(r resource) bool { return left(r) || right(r) }, errors.Join(leftErr, rightErr)
	}
	term := filterTerm.FindStringSubmatch(filter)
	if term == nil {
		return nil, fmt.Errorf("fakegce does not know the filter %q", filter)
	}
	field, operator, pattern := term[1], term[2], term[3]
	switch {
	case operator == ":" && pattern == "*":
		pattern = ".+"
	case operator != " eq":
		pattern = regexp.QuoteMeta(pattern)
	}
	whole, err := regexp.Compile("^(?:" + pattern + ")$")
	return func(r resource) bool { return whole.MatchString(text(r, field)) }, err
}
