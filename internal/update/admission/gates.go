package admission

import (
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// controllerEnv returns the plain variables of Karpenter's container, or nil if the objects lack it.
func controllerEnv(objects []*unstructured.Unstructured) map[string]string {
	i := slices.IndexFunc(objects, func(o *unstructured.Unstructured) bool {
		return o.GetKind() == "Deployment" && o.GetName() == "karpenter"
	})
	if i < 0 {
		return nil
	}
	env := map[string]string{}
	for _, container := range list(objects[i].Object, "spec.template.spec.containers") {
		if text(container, "name") != "controller" {
			continue
		}
		if at(container, "envFrom") != nil {
			return nil
		}
		for _, variable := range list(container, "env") {
			if strings.HasSuffix(text(variable, "name"), "FEATURE_GATES") && at(variable, "valueFrom") != nil {
				return nil
			}
			env[text(variable, "name")] = text(variable, "value")
		}
	}
	return env
}

// gateIsOff reads a feature gate as the controller will, after every setting and patch. It is false if that is not known.
func (v *Validator) gateIsOff(variable, gate string, byDefault bool) bool {
	on := byDefault
	for entry := range strings.SplitSeq(v.env[variable], ",") {
		if name, value, _ := strings.Cut(entry, "="); strings.TrimSpace(name) == gate {
			on, _ = strconv.ParseBool(strings.TrimSpace(value)) // The controller does not start with any other value.
		}
	}
	return v.env != nil && !on
}

// checkGates finds fields that Karpenter accepts, and then does not act on.
func (v *Validator) checkGates(r *report, stored map[string]any) {
	const remedy = "Turn it on in the Cluster's spec.karpenter.featureGates, or in controller.env if that sets FEATURE_GATES"
	if at(stored, "spec.replicas") != nil && v.gateIsOff("FEATURE_GATES", "StaticCapacity", false) {
		r.add("spec.replicas", "a static pool launches nothing while the feature gate StaticCapacity is off", remedy)
	}
	if len(list(stored, "spec.capacityReservationSelectorTerms")) > 0 && v.gateIsOff("FEATURE_GATES", "ReservedCapacity", true) {
		r.add("spec.capacityReservationSelectorTerms", "reservations are not used while the feature gate ReservedCapacity is off", remedy)
	}
	if !v.gateIsOff("AWS_FEATURE_GATES", "NodeClassCEL", false) {
		return
	}
	expression := func(path, value string) {
		r.add(path, "Karpenter takes "+strconv.Quote(shorten(value))+" for an expression, and leaves the class not ready while its gate NodeClassCEL is off",
			"Write a number or a quantity, or set AWS_FEATURE_GATES: NodeClassCEL=true in controller.env")
	}
	if value, ok := at(stored, "spec.kubelet.maxPods").(string); ok {
		expression("spec.kubelet.maxPods", value)
	}
	for _, path := range []string{"spec.kubelet.kubeReserved", "spec.kubelet.systemReserved"} {
		for key, value := range texts(stored, path) {
			if !isQuantity(value) && !strings.HasPrefix(value, "-") {
				expression(path+"["+key+"]", value)
			}
		}
	}
}
