package input

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// fieldsOf returns the type of each field of a struct, by its JSON name. Any other type has none.
func fieldsOf(t reflect.Type) map[string]reflect.Type {
	for t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if t == nil || t.Kind() != reflect.Struct {
		return nil
	}
	if cached, ok := fieldCache.Load(t); ok {
		return cached.(map[string]reflect.Type)
	}
	fields := map[string]reflect.Type{}
	for field := range t.Fields() {
		switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
		case name == "-" || !field.IsExported():
		case name != "":
			fields[name] = field.Type
		case field.Anonymous:
			maps.Copy(fields, fieldsOf(field.Type))
		default:
			fields[field.Name] = field.Type
		}
	}
	fieldCache.Store(t, fields)
	return fields
}

// findField returns the shortest path to a field of that name, at most three levels down.
func findField(root reflect.Type, name string) string {
	level := map[string]reflect.Type{"": root}
	for range 3 {
		next := map[string]reflect.Type{}
		for _, prefix := range slices.Sorted(maps.Keys(level)) {
			for key, t := range fieldsOf(level[prefix]) {
				if key == name {
					return prefix + key
				}
				next[prefix+key+"."] = t
			}
		}
		level = next
	}
	return ""
}

func describeType(t reflect.Type) string {
	switch zero := reflect.Zero(t); {
	case t == reflect.TypeFor[resource.Quantity]():
		return "a quantity such as 500m or 2Gi"
	case t == reflect.TypeFor[metav1.Duration]():
		return "a duration such as 90s or 48h"
	case t == reflect.TypeFor[metav1.Time]():
		return "a time such as 2026-01-31T12:00:00Z"
	case t == reflect.TypeFor[intstr.IntOrString]():
		return "a whole number or a text"
	case t.Kind() == reflect.String:
		return "a text"
	case t.Kind() == reflect.Bool:
		return "true or false"
	case zero.CanInt() || zero.CanUint():
		return fmt.Sprintf("a whole number of at most %d bits", t.Bits())
	case zero.CanFloat():
		return "a number"
	case t.Kind() == reflect.Slice:
		return "a list"
	default:
		return "a mapping"
	}
}

// typeRemedy tells how to write the node so that it fits, where that is plain.
func typeRemedy(n *yaml.Node, t reflect.Type) string {
	unquoted := &yaml.Node{Kind: yaml.ScalarNode, Value: n.Value}
	switch _, fitsUnquoted := fit(Scalar(unquoted), unquoted, t); {
	case t.Kind() == reflect.Slice:
		return `Start each item with "- "`
	case t.Kind() == reflect.String && n.Kind == yaml.ScalarNode:
		return fmt.Sprintf("Quote it: %.40q", n.Value)
	case t.Kind() == reflect.String && n.Kind == yaml.MappingNode:
		return `Quote a text that holds ": " or starts with "{", or put "|" before a block of text`
	case n.Kind == yaml.ScalarNode && fitsUnquoted:
		return "Remove the quotes"
	}
	return ""
}
