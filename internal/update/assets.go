package update

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/kops/pkg/assets"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
)

// Assets returns kOps's list of the container images and the files that a cluster downloads, with those of the addon.
func Assets(ctx context.Context, request Request) ([]*assets.ImageAsset, []*assets.FileAsset, error) {
	request.Target = stock.TargetDryRun
	// Without a mirror, since the files whose hashes are needed may not have been copied to it yet.
	mirrored := request.Cluster.DeepCopy()
	if request.Cluster = mirrored.DeepCopy(); mirrored != nil {
		request.Cluster.Spec.Assets = nil
	}
	p, err := Prepare(ctx, request)
	if err != nil {
		return nil, nil, err
	}
	command := p.Command(mirrored, kopsgraph.DeepCopies(p.InstanceGroups))
	if p.driver != nil {
		command.Cluster, command.InstanceGroups = p.driver.KopsCluster(mirrored), kopsgraph.KopsGroups(p.driver, p.InstanceGroups)
	}
	command.GetAssets = true
	results, err := command.Run(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("listing kOps's assets: %w", err)
	}
	if p.graph != nil {
		// These are the images that kOps does not know of.
		for _, image := range slices.Clone(p.graph.Assets.ImageAssets()) {
			results.AssetBuilder.RemapImage(image.CanonicalLocation)
		}
	}
	return results.AssetBuilder.ImageAssets(), results.AssetBuilder.FileAssets(), nil
}
