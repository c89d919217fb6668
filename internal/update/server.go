package update

import (
	"context"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	metavalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	celconfig "k8s.io/apiserver/pkg/apis/cel"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
)

// maxNarrowed bounds the entries of a list or mapping that are tried one by one to find which broke a rule.
const maxNarrowed = 100

// server runs the API server's own code on one version of one kind.
type server struct {
	// judge is who holds objects to the schema.
	judge string
	*addon.Schema
	validator validation.SchemaValidator
	// rules compiles the CEL, which defaulting does not need.
	rules     func() *cel.Validator
	precedent atomic.Pointer[precedent]
	// strict is the cloud's own schema, which takes the place of one that keeps any field. It is compiled once.
	strict     *server
	strictErr  error
	strictOnce sync.Once
}

func newServer(compiled *addon.Schema, err error) (*server, error) {
	if err != nil {
		return nil, err
	}
	validator, _, err := validation.NewSchemaValidator(&compiled.Props)
	rules := sync.OnceValue(func() *cel.Validator { return cel.NewValidator(compiled.Structural, true, celconfig.PerCallLimit) })
	return &server{judge: "the API server", Schema: compiled, validator: validator, rules: rules}, err
}

// stricter returns a server for the cloud's own schema of its NodeClass.
func (s *server) stricter(schema []byte) (*server, error) {
	s.strictOnce.Do(func() {
		var openAPI map[string]any
		if s.strictErr = utilyaml.Unmarshal(schema, &openAPI); s.strictErr != nil {
			return
		}
		if s.strict, s.strictErr = newServer(addon.NewSchema(openAPI)); s.strictErr == nil {
			s.strict.judge = "the provider"
		}
	})
	return s.strict, s.strictErr
}

// admit follows the API server's strategy for custom resources, and returns the object as it would be stored.
// Unlike the API server it checks unchanged fields too, because the cluster may never have accepted the published object.
func (s *server) admit(r *objectReview, old map[string]any) (stored map[string]any, wellTyped bool) {
	stored = runtime.DeepCopyJSON(r.object)
	for _, path := range s.Store(stored) {
		steps := fieldpath.Resolve(r.object, path)
		parent := s.schemaAt(steps[:len(steps)-1])
		r.Refuse(path, "unknown field", input.SpellingRemedy(steps[len(steps)-1], slices.Collect(maps.Keys(parent.Properties))))
	}
	checkKept(r, r.object["spec"], s.schemaAt([]string{"spec"}), []string{"spec"})

	errs := checkMetadata(r, stored)
	errs = append(errs, validation.ValidateCustomResource(nil, stored, s.validator)...)
	errs = append(errs, listtype.ValidateListSetsAndMaps(nil, s.Structural, stored)...)
	for _, err := range onePerField(errs) {
		s.explain(r, err)
	}
	wellTyped = !slices.ContainsFunc(errs, func(err *field.Error) bool {
		return err.Type == field.ErrorTypeTypeInvalid || err.Type == field.ErrorTypeRequired
	})
	// As in the API server, rules do not run where their types or their cost bounds fail to hold.
	if !wellTyped || slices.ContainsFunc(errs, func(err *field.Error) bool { return err.Type == field.ErrorTypeTooMany }) {
		return stored, wellTyped
	}
	for _, err := range s.runRules(stored, old) {
		s.explainRule(r, stored, err)
	}
	return stored, wellTyped
}

func checkMetadata(r *objectReview, stored map[string]any) field.ErrorList {
	path := field.NewPath("metadata")
	metadata, found, unknown, err := objectmeta.GetObjectMetaWithOptions(stored, objectmeta.ObjectMetaOptions{ReturnUnknownFieldPaths: true})
	if err != nil {
		return field.ErrorList{field.TypeInvalid(path, field.OmitValueType{}, err.Error())}
	}
	if !found {
		return field.ErrorList{field.Required(path, "")}
	}
	for _, path := range unknown {
		r.Refuse(path, "unknown field", "Remove it")
	}
	return metavalidation.ValidateObjectMeta(metadata, false, metavalidation.NameIsDNSSubdomain, path)
}

// checkKept finds two faults that pruning hides. Server-side apply refuses a null. And a schema that keeps unknown
// fields keeps mistyped ones, which the controller then ignores.
func checkKept(r *objectReview, value any, schema *structural.Structural, path []string) {
	switch value := value.(type) {
	case nil:
		if len(path) > 1 && !schema.Nullable {
			r.Refuse(fieldpath.Spell(r.object, path), "must not be null", "Give it a value, or remove it")
		}
	case []any:
		for i, item := range value {
			checkKept(r, item, child(schema, ""), append(slices.Clip(path), strconv.Itoa(i)))
		}
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			path := append(slices.Clip(path), key)
			if _, known := schema.Properties[key]; !known && schema.XPreserveUnknownFields && len(schema.Properties) > 0 {
				r.unknownKept(path, slices.Sorted(maps.Keys(schema.Properties)))
			}
			checkKept(r, value[key], child(schema, key), path)
		}
	}
}

// unknownKept refuses a field whose name is close to a known one. Any other field may belong to a newer build of the provider.
func (r *objectReview) unknownKept(path, known []string) {
	spelt, key := fieldpath.Spell(r.object, path), path[len(path)-1]
	if input.ClosestWord(key, known) != "" {
		r.Refuse(spelt, "unknown field", input.SpellingRemedy(key, known))
		return
	}
	r.doubts = append(r.doubts, Problem{
		Path: spelt, Doubt: true, Message: "this field is passed on unchecked, and the provider ignores one that it does not know",
		Remedy: "Point controller.crds at the CRDs of your build of the provider",
	})
}

func (s *server) schemaAt(path []string) *structural.Structural {
	schema := s.Structural
	for _, step := range path {
		schema = child(schema, step)
	}
	return schema
}

// child returns the schema of a key or an item, which is empty if there is none.
func child(schema *structural.Structural, step string) *structural.Structural {
	if property, ok := schema.Properties[step]; ok {
		return &property
	}
	if schema.Items != nil {
		return schema.Items
	}
	if schema.AdditionalProperties != nil && schema.AdditionalProperties.Structural != nil {
		return schema.AdditionalProperties.Structural
	}
	return &structural.Structural{}
}

// pathInDetail finds the path in the two errors of the schema validator that have it only in their text.
var pathInDetail = regexp.MustCompile(`^"(.+)" must validate|^Checked value .* in (\S+)$`)

// onePerField sorts errors by field and keeps the plainest of each.
func onePerField(errs field.ErrorList) field.ErrorList {
	var plain, vague field.ErrorList
	for _, err := range errs {
		if err.Field != "<nil>" {
			plain = append(plain, err)
			continue
		}
		path := "spec"
		if match := pathInDetail.FindStringSubmatch(err.Detail); match != nil {
			path = match[1] + match[2]
		}
		vague = append(vague, &field.Error{Type: err.Type, Field: path, BadValue: field.OmitValueType{}, Detail: err.Detail})
	}
	errs = append(plain, vague...)
	slices.SortStableFunc(errs, func(a, b *field.Error) int { return strings.Compare(a.Field, b.Field) })
	return slices.CompactFunc(errs, func(a, b *field.Error) bool { return a.Field == b.Field })
}

// forms puts in words the patterns that are hard to read.
var forms = map[string]string{
	"consolidateAfter":       "whole hours, minutes and seconds, such as 1h30m, or Never",
	"expireAfter":            "whole hours, minutes and seconds, such as 720h, or Never",
	"terminationGracePeriod": "whole hours, minutes and seconds, such as 1h30m",
	"duration":               "whole hours and minutes, such as 8h",
	"schedule":               `five cron fields in UTC, such as "0 9 * * mon-fri"`,
	"volumeSize":             "a size of 1 to 59000 GiB, which in a patch is spelt as in 100Gi",
}

// explain reports a fault against the schema.
func (s *server) explain(r *objectReview, err *field.Error) {
	path := fieldpath.Resolve(r.object, err.Field)
	schema := s.schemaAt(path)
	message, remedy := strings.Replace(err.ErrorBody(), err.Field+" in body ", "", 1), "Correct the value"
	switch err.Type {
	case field.ErrorTypeRequired:
		remedy = "Set " + path[len(path)-1]
	case field.ErrorTypeInvalid:
		if form := forms[path[len(path)-1]]; form != "" {
			message, remedy = fmt.Sprintf("Invalid value: %q", fmt.Sprint(err.BadValue)), "Write "+form
		}
	case field.ErrorTypeTooMany:
		remedy = "Remove some"
	case field.ErrorTypeTypeInvalid:
		if schema.Type == "string" || schema.XIntOrString {
			remedy = "Put the value in quotes"
		}
	case field.ErrorTypeNotSupported:
		if schema.ValueValidation != nil {
			var words []string
			for _, choice := range schema.ValueValidation.Enum {
				words = append(words, fmt.Sprint(choice.Object))
			}
			remedy = input.SpellingRemedy(fmt.Sprint(err.BadValue), words)
		}
	}
	r.Refuse(err.Field, s.judge+" would refuse it: "+input.Shorten(message), remedy)
}

// explainRule reports a broken CEL rule, on the entries that break it where the rule is about a list or a mapping.
func (s *server) explainRule(r *objectReview, stored map[string]any, err *field.Error) {
	if err.Field == "spec" && strings.Contains(err.Detail, "transition") && strings.Contains(err.Detail, "replicas") {
		r.Refuse("spec.replicas", "the API server would refuse to turn the published pool from static to dynamic, or back",
			`Put the sizes back, and run "migrate" with --to static or --to dynamic, which moves the pods to a group of another name`)
		return
	}
	message, remedy := "the API server would refuse it: "+input.Shorten(err.Detail), "Change it to meet this rule"
	path := fieldpath.Resolve(stored, err.Field)
	culprits := s.culprits(stored, path, err)
	for _, step := range culprits {
		r.Refuse(fieldpath.Spell(stored, append(slices.Clip(path), step)), message, remedy)
	}
	if len(culprits) == 0 {
		r.Refuse(err.Field, message, remedy)
	}
}

// culprits lists the entries at a path that each break a rule alone, unless all of several do.
func (s *server) culprits(stored map[string]any, path []string, broken *field.Error) []string {
	alone := map[string]any{}
	switch value := fieldpath.Lookup(stored, path).(type) {
	case []any:
		for i, item := range value {
			alone[strconv.Itoa(i)] = []any{item}
		}
	case map[string]any:
		if len(s.schemaAt(path).Properties) > 0 {
			return nil
		}
		for key, item := range value {
			alone[key] = map[string]any{key: item}
		}
	}
	if len(alone) > maxNarrowed {
		return nil
	}
	trial := runtime.DeepCopyJSON(stored)
	culprits := slices.DeleteFunc(slices.Sorted(maps.Keys(alone)), func(step string) bool {
		// This fails for a path through a list, which is precise enough already.
		if unstructured.SetNestedField(trial, alone[step], path...) != nil {
			return true
		}
		return !slices.ContainsFunc(s.runRules(trial, nil), func(err *field.Error) bool {
			return err.Field == broken.Field && err.Detail == broken.Detail
		})
	})
	if len(alone) > 1 && len(culprits) == len(alone) {
		return nil
	}
	return culprits
}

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
