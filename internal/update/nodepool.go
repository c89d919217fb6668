package update

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/clock"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	"sigs.k8s.io/karpenter/pkg/scheduling"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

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
