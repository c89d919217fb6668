package cloudup

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/kops/pkg/assets"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
)

// Assets lists the container images and the files that a cluster downloads. An entry may come more than once.
func Assets(ctx context.Context, options ApplyOptions) ([]*assets.ImageAsset, []*assets.FileAsset, error) {
	options.Target = stock.TargetDryRun
	// Without a mirror, since the files whose hashes are needed may not have been copied to it yet.
	mirrored := options.Cluster
	options.Cluster = mirrored.DeepCopy()
	options.Cluster.Spec.Assets = nil
	u, err := prepare(ctx, options)
	if err != nil {
		return nil, nil, err
	}
	groups := deepCopies(u.InstanceGroups)
	for _, ig := range karpenterGroups(groups) {
		hideFromStock(ig, u.Cluster.GetCloudProvider())
	}
	command := u.stockCommand(StockView(mirrored), groups, stock.TargetDryRun)
	command.GetAssets = true
	results, err := command.Run(ctx)
	if err != nil {
		return nil, nil, fmt.Errorf("listing kOps's assets: %w", err)
	}
	builder := results.AssetBuilder
	if u.graph != nil {
		// These are the images that kOps does not know of.
		for _, image := range slices.Clone(u.graph.assets.ImageAssets()) {
			builder.RemapImage(image.CanonicalLocation)
		}
	}
	return builder.ImageAssets(), builder.FileAssets(), nil
}
