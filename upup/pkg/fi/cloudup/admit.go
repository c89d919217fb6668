package cloudup

import (
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// admit checks a group's objects as the API server, Karpenter and the cloud will, each as an update of what is published.
func (u *update) admit(ig *kops.InstanceGroup, group *published.Group) finding.List {
	var findings finding.List
	for _, object := range group.Objects() {
		for _, problem := range u.addon.validator.Check(object, u.publishedAs(object)) {
			findings.For(kindGroup, ig.Name).Error("spec", fmt.Sprintf("%s %s: %s: %s", object.GetKind(), object.GetName(), problem.Path, problem.Message), problem.Remedy)
		}
	}
	return findings
}

// publishedAs returns the published object of the same kind and name, or nil.
func (u *update) publishedAs(object *unstructured.Unstructured) *unstructured.Unstructured {
	for _, group := range u.previous.Groups {
		for _, old := range group.Objects() {
			if old.GetName() == object.GetName() && old.GetKind() == object.GetKind() {
				return old
			}
		}
	}
	return nil
}
