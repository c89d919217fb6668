package gce

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

const (
	// TaintHintPrefix starts the labels that kOps derives from taints for the cluster autoscaler. GCE refuses such keys.
	TaintHintPrefix = "k8s.io/cluster-autoscaler/node-template/taint/"
	maxLabels       = 20
	ownershipCause  = "Karpenter marks its own VMs with this label, and deletes those that it cannot account for"
)

var (
	// The length is checked apart, because a counted repeat of these classes is slow to compile at every start.
	labelKey   = regexp.MustCompile(`^[\p{Ll}\p{Lo}][\p{Ll}\p{Lo}\p{N}_-]*$`)
	labelValue = regexp.MustCompile(`^[\p{Ll}\p{Lo}\p{N}_-]*$`)
	// The provider deletes any VM that carries these labels and has no NodeClaim.
	ownershipLabel = regexp.MustCompile(`^(karpenter-sh-|karpenter-k8s-gcp-|goog-k8s-cluster-)`)
)

func labels(g *provider.Group) (map[string]string, error) {
	labels, err := g.Model().CloudTagsForInstanceGroup(g.InstanceGroup)
	if err != nil {
		return nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		report, field, written := g.CloudLabel(key)
		switch {
		case !written && !strings.HasPrefix(key, TaintHintPrefix):
			continue
		case !written:
		case ownershipLabel.MatchString(key):
			report.Error(field, ownershipCause, "Use another key")
		case !labelKey.MatchString(key) || !labelValue.MatchString(labels[key]) || max(utf8.RuneCountInString(key), utf8.RuneCountInString(labels[key])) > 63:
			report.Error(field, "GCE takes at most 63 lowercase letters, digits, dashes and underscores in a key or value, and a key starts with a letter", "Respell the label")
		default:
			continue
		}
		delete(labels, key)
	}
	if len(labels) > maxLabels {
		g.Report.Error("spec.cloudLabels", fmt.Sprintf("with the Cluster's and kOps's own there are %d labels, and a GCENodeClass takes %d", len(labels), maxLabels), "Remove some")
	}
	return labels, nil
}

// CheckOrdinaryGroup implements provider.Provider.
func (Provider) CheckOrdinaryGroup(ig *kops.InstanceGroup, report finding.Reporter) {
	// kOps would end the process on such a name.
	if strings.Count(ig.Spec.Image, "/") > 1 {
		report.Error("spec.image", "is malformed: an image is written as <project>/<name>", "")
	}
	for key := range ig.Spec.CloudLabels {
		if ownershipLabel.MatchString(key) {
			report.Error("spec.cloudLabels["+key+"]", ownershipCause, "Use another key")
		}
	}
}
