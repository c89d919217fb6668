package cloudup

import (
	"context"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/assets"

	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
)

// Apply brings the cloud and the state store in line with a cluster's spec.
//
// Whatever can be refused is refused before the first write; the error is then a finding.List.
// Then it announces its plan, and locks the cluster against other runs.
// Stage 1 runs kOps's tasks, less those of the Karpenter groups. Stage 2 publishes these groups' configs and scripts,
// then the addon, then the channel. A cluster on another cloud that does not use Karpenter is left to kOps.
func Apply(ctx context.Context, options ApplyOptions) (*ApplyResult, error) {
	result, err := update.Apply(ctx, requestFor(options))
	return (*ApplyResult)(result), err
}

// Assets lists the container images and the files that a cluster downloads. An entry may come more than once.
func Assets(ctx context.Context, options ApplyOptions) ([]*assets.ImageAsset, []*assets.FileAsset, error) {
	builder, err := update.Assets(ctx, requestFor(options))
	if err != nil {
		return nil, nil, err
	}
	return builder.ImageAssets(), builder.FileAssets(), nil
}

// StockView returns a copy of the Cluster that kOps's own code can be given.
// On GCE it has Karpenter turned off, since kOps would refuse the cluster or install the controller for AWS.
func StockView(cluster *kops.Cluster) *kops.Cluster {
	driver, err := drivers.All().For(cluster)
	if err != nil {
		// Such a cluster is kOps's alone.
		return cluster.DeepCopy()
	}
	return driver.KopsCluster(cluster)
}

func requestFor(options ApplyOptions) update.Request {
	request := update.NewRequest(drivers.All(), update.Options(options))
	// The simulated cloud comes in this way, so that a program that only applies never refers to it.
	if world, ok := options.Clientset.(update.Simulation); ok {
		return world.Simulate(request)
	}
	return request
}
