package update

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// admit checks a group's objects as the API server, Karpenter and the cloud will, each as an update of what is published.
func (in renderInput) admit(group *published.Group) finding.List {
	var findings finding.List
	for _, object := range group.Objects() {
		problems := in.Validator.Check(in.Driver, object, in.publishedAs(object))
		if len(problems) == 0 {
			continue
		}
		source := in.sourceOf(group.Name)
		for _, problem := range problems {
			findings = append(findings, source.Finding(object, problem))
		}
		findings = source.Settings.Accepted(findings)
	}
	return findings
}

// sourceOf returns a group as the user wrote it. The renderer has reported what is wrong with its annotations.
func (in renderInput) sourceOf(group string) groupSource {
	ig := in.InstanceGroups[slices.IndexFunc(in.InstanceGroups, func(ig *kops.InstanceGroup) bool { return ig.Name == group })]
	defaults, _ := settings.ForCluster(in.Cluster)
	options, _ := defaults.ForGroup(ig)
	return groupSource{Driver: in.Driver, Cluster: in.Cluster, Group: ig, Settings: options}
}

// publishedAs returns the published object of the same kind and name, or nil. A burst pool's name may have been another group's.
func (in renderInput) publishedAs(object *unstructured.Unstructured) *unstructured.Unstructured {
	name := object.GetName()
	for _, owner := range []string{name, strings.TrimSuffix(name, api.BurstSuffix)} {
		if group := in.Stored.Groups[owner]; group != nil {
			for _, old := range group.Objects() {
				if old.GetName() == name && old.GetKind() == object.GetKind() {
					return old
				}
			}
		}
	}
	return nil
}
