package cloudup

import (
	"context"

	"k8s.io/client-go/rest"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud/aws"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud/gce"
	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/nodes"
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

// WithKarpenterGroups wraps a cloud for kOps's validator and roller, so that they see a cloud group for each Karpenter
// group, on AWS and GCE. Other groups are left to the cloud, which is built from the Cluster if it is nil.
//
// A group's sizes are those of its live NodePools. An instance needs updating if it has drifted, its hashes are stale
// or its Node has kops.k8s.io/needs-update, and counts as detached while Karpenter removes it. Deleting a group drains
// and unpublishes it. Instances cannot be detached, so kOps's roller replaces them without a surge.
//
// With a nil config only the cloud is asked: sizes come from the spec, no drift is seen, and nothing is drained.
//
// The methods of fi.Cloud take no context, so they use ctx. The result is not an awsup.AWSCloud or a gce.GCECloud.
func WithKarpenterGroups(ctx context.Context, cloud fi.Cloud, clientset simple.Clientset, cluster *kops.Cluster, config *rest.Config) (fi.Cloud, error) {
	server, err := live.Connect(config)
	if err != nil {
		return nil, err
	}
	f, err := live.Open(ctx, live.Options{Drivers: drivers.All(), Clientset: clientset, Cluster: cluster, Cloud: cloud, API: server})
	if err != nil {
		return nil, err
	}
	return nodes.Cloud(ctx, f), nil
}
