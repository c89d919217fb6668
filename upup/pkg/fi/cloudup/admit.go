package cloudup

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/settings"
	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
	"github.com/kops-karpenter/kops-karpenter/internal/update/admission"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// admit checks a group's objects as the API server, Karpenter and the cloud will, each as an update of what is published.
func (u *update) admit(ig *kops.InstanceGroup, group *published.Group) finding.List {
	var findings finding.List
	for _, object := range group.Objects() {
		problems := u.addon.validator.Check(u.provider, object, u.publishedAs(object))
		if len(problems) == 0 {
			continue
		}
		source := u.sourceOf(ig.Name)
		for _, problem := range problems {
			findings = append(findings, source.Finding(object, problem))
		}
		findings = source.Settings.Accepted(findings)
	}
	return findings
}

// sourceOf returns a group as the user wrote it. The renderer has reported what is wrong with its annotations.
func (u *update) sourceOf(group string) admission.Source {
	ig := u.InstanceGroups[slices.IndexFunc(u.InstanceGroups, func(ig *kops.InstanceGroup) bool { return ig.Name == group })]
	defaults, _ := settings.ForCluster(u.Cluster)
	options, _ := defaults.ForGroup(ig)
	return admission.Source{Driver: u.provider, Cluster: u.Cluster, Group: ig, Settings: options}
}

// publishedAs returns the published object of the same kind and name, or nil. A burst pool's name may have been another group's.
func (u *update) publishedAs(object *unstructured.Unstructured) *unstructured.Unstructured {
	name := object.GetName()
	for _, owner := range []string{name, strings.TrimSuffix(name, api.BurstSuffix)} {
		if group := u.previous.Groups[owner]; group != nil {
			for _, old := range group.Objects() {
				if old.GetName() == name && old.GetKind() == object.GetKind() {
					return old
				}
			}
		}
	}
	return nil
}
