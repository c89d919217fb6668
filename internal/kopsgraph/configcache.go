package kopsgraph

import (
	"encoding/json"
	"reflect"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/nodeup"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/upup/pkg/fi"
)

// configCache builds nodeup configs at a fraction of kOps's cost, with the same result.
//
// kOps builds a config in two steps: NewConfig, which is cheap, and then additions such as the hashes of a dozen files,
// for each of which it parses its whole list of known hashes again. The additions are the same for most groups,
// so they are taken from the first such group.
type configCache struct {
	builder   *model.BootstrapScriptBuilder
	addresses model.WellKnownAddresses
	keysets   map[string]*fi.Keyset
	samples   map[string]configSample
}

// configSample is one group's config before and after the additions.
type configSample struct{ bare, full configPair }

type configPair struct {
	config *nodeup.Config
	boot   *nodeup.BootConfig
}

func (c *configCache) build(ig *kops.InstanceGroup) (*nodeup.Config, *nodeup.BootConfig, error) {
	key, err := json.Marshal([]any{ig.Spec.Role, ig.Spec.Packages, ig.Spec.Containerd, ig.Spec.WarmPool})
	if err != nil {
		return nil, nil, err
	}
	defer isolateNvidia(c.builder.Cluster, ig)()
	own := c.bare(ig)
	if sample, ok := c.samples[string(key)]; ok &&
		carryOver(sample.bare.config, sample.full.config, own.config) && carryOver(sample.bare.boot, sample.full.boot, own.boot) {
		return own.config, own.boot, nil
	}
	config, boot, err := c.builder.NodeUpConfigBuilder.BuildConfig(ig, c.addresses, c.keysets)
	if err != nil {
		return nil, nil, err
	}
	if c.samples == nil {
		c.samples = map[string]configSample{}
	}
	// The caller writes the config's hash into the boot config.
	c.samples[string(key)] = configSample{bare: c.bare(ig), full: configPair{config, new(*boot)}}
	return config, boot, nil
}

func (c *configCache) bare(ig *kops.InstanceGroup) configPair {
	config, boot := nodeup.NewConfig(c.builder.Cluster, ig)
	return configPair{config, boot}
}

// carryOver gives own each field that differs between bare and full. It fails if such a field did not start out the same in own.
func carryOver[T any](bare, full, own *T) bool {
	before, after, target := reflect.ValueOf(bare).Elem(), reflect.ValueOf(full).Elem(), reflect.ValueOf(own).Elem()
	for i := range before.NumField() {
		start := before.Field(i).Interface()
		if reflect.DeepEqual(start, after.Field(i).Interface()) {
			continue
		}
		if !reflect.DeepEqual(start, target.Field(i).Interface()) {
			return false
		}
		target.Field(i).Set(after.Field(i))
	}
	return true
}
