package update

import (
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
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
