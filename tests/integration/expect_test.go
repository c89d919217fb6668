package integration

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// outcome is what a render gave.
type outcome struct {
	objects  []*unstructured.Unstructured
	findings finding.List
}

// expectation returns what is wrong with an outcome.
type expectation func(outcome) error

// renderCase is a change to an example, and the right result.
type renderCase struct {
	name, change string
	want         []expectation
}

func row(name, change string, want ...expectation) renderCase { return renderCase{name, change, want} }

func runCases(t *testing.T, cloud string, cases []renderCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			result, err := cloudup.Render(t.Context(), example(t, cloud, c.change))
			got := outcome{findings: findingsOf(t, result, err)}
			if err == nil {
				got.objects = result.Objects
			}
			for _, want := range c.want {
				if err := want(got); err != nil {
					t.Errorf("%v\nfindings:\n%v", err, got.findings)
				}
			}
		})
	}
}

// lookUp takes a place such as "NodePool/general replicas", with the path below spec.
func (o outcome) lookUp(place string) (any, error) {
	name, path, _ := strings.Cut(place, " ")
	for _, object := range o.objects {
		if strings.HasSuffix(object.GetKind()+"/"+object.GetName(), name) {
			return fieldpath.Lookup(object.Object, fieldpath.Split("spec."+path)), nil
		}
	}
	return nil, fmt.Errorf("%s was not rendered", name)
}

func sameAsYAML(place string, got any, text string) error {
	var want map[string]any
	if err := utilyaml.Unmarshal([]byte("value: "+text), &want); err != nil {
		return err
	}
	if !reflect.DeepEqual(got, want["value"]) {
		return fmt.Errorf("%s is %v, want %s", place, got, text)
	}
	return nil
}

// has expects a value, written as YAML. null means that the field is absent.
func has(place, value string) expectation {
	return func(o outcome) error {
		got, err := o.lookUp(place)
		if err != nil {
			return err
		}
		return sameAsYAML(place, got, value)
	}
}

func mentions(place string, texts ...string) expectation {
	return func(o outcome) error {
		got, err := o.lookUp(place)
		for _, text := range texts {
			if err == nil && !strings.Contains(fmt.Sprint(got), text) {
				err = fmt.Errorf("%s lacks %q:\n%v", place, text, got)
			}
		}
		return err
	}
}

// requires expects the values of the pool's requirement "<end of key> <operator>". null means that it has none.
func requires(pool, keyAndOperator, values string) expectation {
	return func(o outcome) error {
		list, err := o.lookUp("NodePool/" + pool + " template.spec.requirements")
		if err != nil {
			return err
		}
		var got any
		for _, item := range list.([]any) {
			if r := item.(map[string]any); strings.HasSuffix(fmt.Sprint(r["key"], " ", r["operator"]), keyAndOperator) {
				got = r["values"]
			}
		}
		return sameAsYAML(pool+" "+keyAndOperator, got, values)
	}
}

func reports(severity finding.Severity, field, text string) expectation {
	return func(o outcome) error {
		if !slices.ContainsFunc(o.findings, func(f finding.Finding) bool {
			return f.Severity == severity && f.Field == field && strings.Contains(f.String(), text)
		}) {
			return fmt.Errorf("no %s on %s with %q", severity, field, text)
		}
		return nil
	}
}

func fails(field, text string) expectation { return reports(finding.Error, field, text) }
func warns(field, text string) expectation { return reports(finding.Warning, field, text) }
func notes(field, text string) expectation { return reports(finding.Note, field, text) }

func quiet(o outcome) error {
	if len(o.findings) > 0 {
		return fmt.Errorf("want no findings")
	}
	return nil
}
