// Package aws is the provider for karpenter-provider-aws.
package aws

import (
	"errors"
	"regexp"
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// Provider maps groups to EC2NodeClasses.
type Provider struct{}

var _ provider.Provider = Provider{}

// Traits implements provider.Provider.
func (Provider) Traits() provider.Traits {
	return provider.Traits{
		NodeClass: schema.GroupKind{Group: "karpenter.k8s.aws", Kind: "EC2NodeClass"},
		CPULabel:  awsv1.LabelInstanceCPU, MemoryLabel: awsv1.LabelInstanceMemory, FamilyLabel: awsv1.LabelInstanceFamily,
		AcceleratorLabels: []string{awsv1.LabelInstanceGPUCount, awsv1.LabelInstanceAcceleratorCount},
		// The name becomes the value of a label.
		MaxPoolName: validation.LabelValueMaxLength, DotsInNames: true,
		OtherDisruptions: []string{"Empty", "Underutilized", "Unhealthy"},
		InStock:          true,
		Fields:           table,
		Types:            naming(),
	}
}

// CheckCluster implements provider.Provider.
func (Provider) CheckCluster(cluster *kops.Cluster, report finding.Reporter) {
	const why = "Karpenter's controller gets its AWS rights through IAM roles for service accounts"
	switch spec := &cluster.Spec; {
	case spec.IAM == nil:
		report.Error("spec.iam", "is missing, and "+why, "Add iam: {useServiceAccountExternalPermissions: true}")
	case !fi.ValueOf(spec.IAM.UseServiceAccountExternalPermissions):
		report.Error("spec.iam.useServiceAccountExternalPermissions", "is not true, and "+why, "Set it to true")
	}
	if cluster.Spec.ServiceAccountIssuerDiscovery == nil {
		report.Error("spec.serviceAccountIssuerDiscovery", "is missing, and "+why,
			"Set its discoveryStore to an S3 path, and enableAWSOIDCProvider to true")
	}
}

// CheckOrdinaryGroup implements provider.Provider.
func (Provider) CheckOrdinaryGroup(ig *kops.InstanceGroup, report finding.Reporter) {
	if _, ok := ig.Spec.CloudLabels[awsv1.NodePoolTagKey]; ok {
		report.Error("spec.cloudLabels["+awsv1.NodePoolTagKey+"]", "an instance with this tag counts as Karpenter's, and may be terminated as such", "Use another key")
	}
}

var imageID = regexp.MustCompile(`^ami-[0-9a-z]+$`)

// CheckImage implements provider.Provider.
func (Provider) CheckImage(image string) error {
	owner, name, hasOwner := strings.Cut(image, "/")
	valid := image == strings.TrimSpace(image) && !strings.Contains(image, "://")
	switch {
	case strings.HasPrefix(image, "ami-"):
		valid = imageID.MatchString(image)
	case strings.HasPrefix(image, ssmPrefix):
		valid = valid && image != ssmPrefix
	default:
		valid = valid && owner != "" && (!hasOwner || name != "")
	}
	if !valid {
		return errors.New("an image is written as ami-<id>, ssm:<parameter>, <owner>/<name> or <name>")
	}
	return nil
}
