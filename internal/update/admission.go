package update

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/clock"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// Problem is one reason to refuse an object.
type Problem struct {
	// Path is the field of the object, as in "spec.template.spec.taints[0].effect" or "spec.tags[a.b/c]".
	Path string
	// Message is a clause and Remedy a sentence, each without a full stop.
	Message, Remedy string
	// Doubt marks a field that may be mistyped, but is no reason to refuse the object.
	Doubt bool
}

// Validator checks objects against a set of CRDs. It is safe for concurrent use.
type Validator struct {
	addon.Schemas
	servers map[schema.GroupVersionKind]func() (*server, error)
	// env is the environment of Karpenter's controller, or nil if it is not known.
	env map[string]string
}

// NewValidator returns a Validator for an addon's CRDs, and for its controller if that is among the objects.
func NewValidator(objects []*unstructured.Unstructured) (*Validator, error) {
	schemas, err := addon.NewSchemas(objects)
	v := &Validator{Schemas: schemas, servers: map[schema.GroupVersionKind]func() (*server, error){}, env: controllerEnv(objects)}
	for kind, load := range schemas {
		v.servers[kind] = sync.OnceValues(func() (*server, error) { return newServer(load()) })
	}
	return v, err
}

func (v *Validator) server(object *unstructured.Unstructured) (*server, error) {
	if load := v.servers[object.GroupVersionKind()]; load != nil {
		return load()
	}
	return nil, errors.New("there is none")
}

// Check returns all that is wrong with an object. If old is not nil, the object is checked as an update of it too.
func (v *Validator) Check(driver cloud.Driver, object, old *unstructured.Unstructured) []Problem {
	s, err := v.server(object)
	isClass := object.GetKind() == driver.NodeClassKind().Kind
	if own := driver.Profile().NodeClassSchema; err == nil && isClass && own != nil && s.schemaAt([]string{"spec"}).XPreserveUnknownFields {
		s, err = s.stricter(own)
	}
	if err != nil {
		return []Problem{{
			Path:    "kind",
			Message: fmt.Sprintf("the addon has no usable CRD for %s of %s: %v", object.GetKind(), object.GetAPIVersion(), err),
			Remedy:  "Point controller.crds at the CRDs of the controller's own release",
		}}
	}
	var previous map[string]any
	if old != nil && old.GroupVersionKind() == object.GroupVersionKind() {
		previous = v.Default(old).Object
	}
	r := &objectReview{object: object.Object, env: v.env}
	r.stored, r.wellTyped = s.admit(r, previous)

	r.settled = len(r.problems)
	checkName(r, object.GetName())
	if isClass {
		driver.CheckNodeClass(r.stored, r)
	} else if object.GetKind() == api.KindNodePool {
		checkNodePool(r, driver.Traits())
	}
	return append(r.problems, r.doubts...)
}

// objectReview collects the problems of one object.
type objectReview struct {
	// object is as it was given, and stored as the API server would store it.
	object, stored map[string]any
	wellTyped      bool
	env            map[string]string
	problems       []Problem
	doubts         []Problem
	// settled counts the problems that the API server found. Later checks overlap with those, and do not repeat them.
	settled int
}

func (r *objectReview) Refuse(path, message, remedy string) {
	steps := fieldpath.Resolve(r.object, path)
	problem := Problem{Path: fieldpath.Spell(r.object, steps), Message: message, Remedy: remedy}
	known := slices.ContainsFunc(r.problems[:r.settled], func(p Problem) bool {
		earlier := fieldpath.Resolve(r.object, p.Path)
		return len(earlier) >= len(steps) && len(earlier) <= len(steps)+1 && slices.Equal(earlier[:len(steps)], steps)
	})
	if !known && !slices.Contains(r.problems, problem) {
		r.problems = append(r.problems, problem)
	}
}

// controllerEnv returns the plain variables of Karpenter's container, or nil if the objects lack it.
func controllerEnv(objects []*unstructured.Unstructured) map[string]string {
	i := slices.IndexFunc(objects, func(o *unstructured.Unstructured) bool {
		return o.GetKind() == "Deployment" && o.GetName() == "karpenter"
	})
	if i < 0 {
		return nil
	}
	env := map[string]string{}
	for _, container := range fieldpath.List(objects[i].Object, "spec.template.spec.containers") {
		if fieldpath.Text(container, "name") != "controller" {
			continue
		}
		if fieldpath.Get(container, "envFrom") != nil {
			return nil
		}
		for _, variable := range fieldpath.List(container, "env") {
			if strings.HasSuffix(fieldpath.Text(variable, "name"), "FEATURE_GATES") && fieldpath.Get(variable, "valueFrom") != nil {
				return nil
			}
			env[fieldpath.Text(variable, "name")] = fieldpath.Text(variable, "value")
		}
	}
	return env
}

// GateIsOff implements cloud.Review. It reads the gate as the controller will, after every setting and patch.
func (r *objectReview) GateIsOff(variable, gate string, byDefault bool) bool {
	on := byDefault
	for entry := range strings.SplitSeq(r.env[variable], ",") {
		if name, value, _ := strings.Cut(entry, "="); strings.TrimSpace(name) == gate {
			on, _ = strconv.ParseBool(strings.TrimSpace(value)) // The controller does not start with any other value.
		}
	}
	return r.env != nil && !on
}

const (
	requirementsPath = "spec.template.spec.requirements"
	labelsPath       = "spec.template.metadata.labels"

	// maxClaimRequirements is the NodeClaim schema's limit, less the pool's and the class's label and the instance type.
	maxClaimRequirements = 100 - 3
)

// checkName allows for the name becoming a label value on every node.
func checkName(r *objectReview, name string) {
	if len(name) > validation.LabelValueMaxLength {
		r.Refuse("metadata.name", fmt.Sprintf("the name %q has %d characters, and as a label value it may have %d", name, len(name), validation.LabelValueMaxLength),
			"Give the group a shorter name")
	}
}

// Decode implements cloud.Review. An object that Karpenter cannot read stops its informer, and so every pool.
func (r *objectReview) Decode(into any) bool {
	if !r.wellTyped {
		return false
	}
	err := api.Decode(r.stored, into)
	if err != nil && len(r.problems) == 0 {
		path := append([]string{"spec"}, quotedIn(err.Error(), r.stored["spec"])...)
		r.Refuse(fieldpath.Spell(r.stored, path), "Karpenter could not read it: "+input.Shorten(err.Error()), "Correct the value")
	}
	return err == nil
}

// quotedIn returns the path of a value that a message quotes, or nil.
func quotedIn(message string, value any) []string {
	var steps []string
	switch value := value.(type) {
	case string:
		if strings.Contains(message, strconv.Quote(value)) {
			return []string{}
		}
	case map[string]any:
		steps = slices.Sorted(maps.Keys(value))
	case []any:
		for i := range value {
			steps = append(steps, strconv.Itoa(i))
		}
	}
	for _, step := range steps {
		if rest := quotedIn(message, fieldpath.Lookup(value, []string{step})); rest != nil {
			return append([]string{step}, rest...)
		}
	}
	return nil
}

func checkNodePool(r *objectReview, traits provider.Traits) {
	if name := fieldpath.Text(r.stored, "metadata.name"); !traits.DotsInNames && (len(name) > traits.MaxPoolName || strings.Contains(name, ".")) {
		r.Refuse("metadata.name", fmt.Sprintf("the pool's name %q is part of each VM's, so it may have %d characters and no dot", name, traits.MaxPoolName),
			"Give the group another name")
	}
	var pool karpv1.NodePool
	if r.Decode(&pool) {
		checkDecodedPool(r, &pool)
	}
	if fieldpath.Get(r.stored, "spec.replicas") != nil && r.GateIsOff("FEATURE_GATES", "StaticCapacity", false) {
		r.Refuse("spec.replicas", "a static pool launches nothing while the feature gate StaticCapacity is off", cloud.TurnGateOn)
	}
}

func checkDecodedPool(r *objectReview, pool *karpv1.NodePool) {
	checkTemplate(r, pool.Spec.Template)
	for i, budget := range pool.Spec.Disruption.Budgets {
		if _, err := budget.IsActive(clock.RealClock{}); err != nil && budget.Schedule != nil {
			r.Refuse(fmt.Sprintf("spec.disruption.budgets[%d].schedule", i),
				fmt.Sprintf("Karpenter cannot read the schedule %q, and would allow no disruption at all", *budget.Schedule),
				`Write five cron fields in UTC, such as "0 9 * * mon-fri"`)
		}
	}
	if len(r.problems) == 0 {
		checkSatisfiable(r, pool.Spec.Template)
	}
}

// checkTemplate runs Karpenter's own checks. They name no field, so after a failure each entry is checked alone.
func checkTemplate(r *objectReview, template karpv1.NodeClaimTemplate) {
	ctx := logr.NewContext(context.Background(), logr.Discard())
	check := func(template karpv1.NodeClaimTemplate) error {
		return (&karpv1.NodePool{Spec: karpv1.NodePoolSpec{Template: template}}).RuntimeValidate(ctx)
	}
	if check(template) == nil {
		return
	}
	refuse := func(path string, part karpv1.NodeClaimTemplate, remedy string) bool {
		err := check(part)
		if err != nil {
			first, _, _ := strings.Cut(err.Error(), "; ")
			r.Refuse(path, "Karpenter would leave the pool not ready: "+input.Shorten(first), remedy)
		}
		return err != nil
	}
	for _, key := range slices.Sorted(maps.Keys(template.Labels)) {
		part := karpv1.NodeClaimTemplate{ObjectMeta: karpv1.ObjectMeta{Labels: map[string]string{key: template.Labels[key]}}}
		refuse(labelsPath+"["+key+"]", part, "Use a valid Kubernetes label outside Karpenter's domains")
	}
	for i := range template.Spec.Requirements {
		part := karpv1.NodeClaimTemplate{Spec: karpv1.NodeClaimTemplateSpec{Requirements: template.Spec.Requirements[i : i+1]}}
		refuse(fmt.Sprintf("%s[%d]", requirementsPath, i), part, "Correct its key or values")
	}
	taints := slices.Concat(template.Spec.Taints, template.Spec.StartupTaints)
	for i, taint := range taints {
		path := fmt.Sprintf("spec.template.spec.taints[%d]", i)
		if n := len(template.Spec.Taints); i >= n {
			path = fmt.Sprintf("spec.template.spec.startupTaints[%d]", i-n)
		}
		part := karpv1.NodeClaimTemplate{Spec: karpv1.NodeClaimTemplateSpec{Taints: taints[i : i+1]}}
		if !refuse(path, part, "Write the key and the value as label names") &&
			slices.ContainsFunc(taints[:i], func(earlier corev1.Taint) bool { return earlier.MatchTaint(&taint) }) {
			r.Refuse(path, fmt.Sprintf("Karpenter would leave the pool not ready: its taints and startup taints have %s:%s twice", taint.Key, taint.Effect),
				"Keep one taint for each key and effect")
		}
	}
}

// checkSatisfiable finds pools that Karpenter calls ready, though they cannot launch what they say.
func checkSatisfiable(r *objectReview, template karpv1.NodeClaimTemplate) {
	all := scheduling.NewLabelRequirements(template.Labels)
	for i, requirement := range template.Spec.Requirements {
		path := fmt.Sprintf("%s[%d]", requirementsPath, i)
		if known := karpv1.WellKnownValuesForRequirements[requirement.Key]; known != nil {
			for _, value := range requirement.Values {
				if !known.Has(value) {
					r.Refuse(path, fmt.Sprintf("Karpenter would ignore %q, which is not a value of %s", value, requirement.Key), input.SpellingRemedy(value, known.UnsortedList()))
				}
			}
		}
		own := scheduling.NewNodeSelectorRequirementsWithMinValues(requirement).Values()[0]
		before := all.Get(own.Key)
		all.Add(own)
		if all.Get(own.Key).Len() == 0 && own.Len() > 0 && before.Len() > 0 {
			if _, isLabel := template.Labels[requirement.Key]; isLabel {
				path = labelsPath + "[" + requirement.Key + "]"
			}
			r.Refuse(path, fmt.Sprintf("no node can meet both %s and %s, so the pool would launch nothing", before, own), "Remove one of the two")
		}
	}
	if n := len(all); n > maxClaimRequirements {
		r.Refuse(labelsPath, fmt.Sprintf("labels and requirements have %d keys, and a NodeClaim can hold %d", n, maxClaimRequirements), "Remove some labels")
	}
}
