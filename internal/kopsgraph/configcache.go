package kopsgraph

import (
	"encoding/json"
	"slices"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/nodeup"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/upup/pkg/fi"
)

// configBuilder builds nodeup configs at a fraction of kOps's cost, with the same result.
//
// kOps builds a config in two steps: NewConfig, which is cheap, and then additions such as the hashes of a dozen files,
// for each of which it parses its whole list of known hashes again. The additions are the same for most groups,
// so they are taken from the first such group. TestConfigsAndScriptsOnAWSAreStocks fails if a new kOps adds to a field that is not named here.
type configBuilder struct {
	builder   *model.BootstrapScriptBuilder
	addresses model.WellKnownAddresses
	keysets   map[string]*fi.Keyset
	// additions holds, for each kind of group, a function that adds what kOps did to the first of that kind.
	additions map[string]func(*nodeup.Config, *nodeup.BootConfig)
}

func (c *configBuilder) build(ig *kops.InstanceGroup) (*nodeup.Config, *nodeup.BootConfig, error) {
	kind, err := json.Marshal([]any{ig.Spec.Role, ig.Spec.Packages, ig.Spec.Containerd, ig.Spec.WarmPool})
	if err != nil {
		return nil, nil, err
	}
	defer isolateNvidia(c.builder.Cluster, ig)()
	config, boot := nodeup.NewConfig(c.builder.Cluster, ig)
	if c.additions[string(kind)] == nil {
		first, firstBoot, err := c.builder.NodeUpConfigBuilder.BuildConfig(ig, c.addresses, c.keysets)
		if err != nil {
			return nil, nil, err
		}
		staticFiles := first.FileAssets[len(config.FileAssets):]
		c.additions[string(kind)] = func(config *nodeup.Config, boot *nodeup.BootConfig) {
			config.KubernetesVersion, config.Assets, config.Images, config.Packages = first.KubernetesVersion, first.Assets, first.Images, first.Packages
			config.CAs, config.KeypairIDs, config.WarmPoolImages = first.CAs, first.KeypairIDs, first.WarmPoolImages
			config.StaticManifests, config.FileAssets = first.StaticManifests, slices.Concat(config.FileAssets, staticFiles)
			boot.APIServerIPs, boot.ConfigServer = firstBoot.APIServerIPs, firstBoot.ConfigServer
		}
	}
	c.additions[string(kind)](config, boot)
	return config, boot, nil
}
