package update

import (
	"context"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
)

// valueChange is a value and the one that it replaces, which is all that the value's CEL rules can see.
type valueChange struct{ value, old any }

func (c valueChange) field(name string) valueChange {
	value, _ := c.value.(map[string]any)
	old, _ := c.old.(map[string]any)
	return valueChange{value[name], old[name]}
}

// precedent is an object that has met every rule, and what it left of the cost budget.
type precedent struct {
	valueChange
	budget int64
}

// runRules returns the CEL rules that an object breaks. The groups' objects are much alike, so a field's rules
// do not run again on the value that they have accepted in the first.
func (s *server) runRules(object, old map[string]any) field.ErrorList {
	c := valueChange{value: object}
	if old != nil {
		c.old = old
	}
	if first := s.precedent.Load(); first != nil {
		// The rules that are left out cost no more than the first object spent, so what passes here passes in full.
		errs, _ := rulesBeyond(s.rules(), c, first.valueChange).Validate(context.Background(), nil, s.Structural, c.value, c.old, first.budget)
		if len(errs) == 0 {
			return nil
		}
	}
	errs, budget := s.rules().Validate(context.Background(), nil, s.Structural, c.value, c.old, celconfig.RuntimeCELCostBudget)
	if len(errs) == 0 {
		s.precedent.CompareAndSwap(nil, &precedent{valueChange{runtime.DeepCopyJSONValue(c.value), runtime.DeepCopyJSONValue(c.old)}, budget})
	}
	slices.SortStableFunc(errs, func(a, b *field.Error) int { return strings.Compare(a.Field, b.Field) })
	return errs
}

// rulesBeyond returns the rules, less those of the fields in which c is the same as accepted.
func rulesBeyond(rules *cel.Validator, c, accepted valueChange) *cel.Validator {
	if rules == nil {
		return nil
	}
	rest := *rules
	rest.Properties = map[string]cel.Validator{}
	fields, _ := c.value.(map[string]any)
	for name := range fields {
		if own, ok := rules.Properties[name]; ok && !reflect.DeepEqual(c.field(name), accepted.field(name)) {
			rest.Properties[name] = *rulesBeyond(&own, c.field(name), accepted.field(name))
		}
	}
	return &rest
}
