package cloudup

import (
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud/aws"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud/gce"
	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
)

// AWSModelBuilder publishes nodeupscript.sh and nodeupconfig.yaml for each Karpenter group,
// in place of a launch template and an autoscaling group. Run it after kOps's builders, whose tasks for these groups it removes.
type AWSModelBuilder struct {
	// BootstrapScriptBuilder is as for kOps's builders. Its groups must be populated.
	BootstrapScriptBuilder *model.BootstrapScriptBuilder
}

// GCEModelBuilder publishes nodeupscript.sh and nodeupconfig.yaml for each Karpenter group,
// in place of an instance template and its managed instance groups. Run it after kOps's builders, whose tasks for these groups it removes.
// It also takes the cluster autoscaler's taint hints, which GCE refuses as labels, off the other groups' templates.
type GCEModelBuilder struct {
	// BootstrapScriptBuilder is as for kOps's builders. Its groups must be populated.
	BootstrapScriptBuilder *model.BootstrapScriptBuilder
}

var (
	_ fi.CloudupModelBuilder = &AWSModelBuilder{}
	_ fi.CloudupModelBuilder = &GCEModelBuilder{}
)

// Build implements fi.CloudupModelBuilder.
func (b *AWSModelBuilder) Build(c *fi.CloudupModelBuilderContext) error {
	return kopsgraph.ReplaceCloudGroups(c, aws.Driver{}, b.BootstrapScriptBuilder)
}

// Build implements fi.CloudupModelBuilder.
func (b *GCEModelBuilder) Build(c *fi.CloudupModelBuilderContext) error {
	return kopsgraph.ReplaceCloudGroups(c, gce.Driver{}, b.BootstrapScriptBuilder)
}
