package kopsgraph

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/nodeup"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/pkg/model/resources"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/fitasks"
	"k8s.io/kops/upup/pkg/fi/utils"
	"k8s.io/kops/util/pkg/vfs"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

// nodeBootstrap computes the nodeup configs and bootstrap scripts of all Karpenter groups, and writes nothing.
// It is one task, so that the API's addresses and the CA are looked up once and not once a group.
type nodeBootstrap struct {
	Lifecycle fi.Lifecycle

	builder *model.BootstrapScriptBuilder
	groups  []*groupFiles
	// builtFrom sums up what the files were last computed from.
	builtFrom string
	// build computes a group's files from the same.
	build func(*groupFiles) error
}

// groupFiles are the contents of a group's two files.
type groupFiles struct {
	ig             *kops.InstanceGroup
	config, script fi.CloudupTaskDependentResource
}

var _ fi.CloudupHasDependencies = &nodeBootstrap{}

func (b *nodeBootstrap) GetName() *string { return new("karpenter") }

func (b *nodeBootstrap) add(ig *kops.InstanceGroup) *groupFiles {
	files := &groupFiles{ig: withUnregisteredTaint(ig)}
	files.config.Task, files.script.Task = b, b
	b.groups = append(b.groups, files)
	return files
}

// withUnregisteredTaint keeps pods off a new node until Karpenter has put the pool's labels and taints on it.
func withUnregisteredTaint(ig *kops.InstanceGroup) *kops.InstanceGroup {
	ig = ig.DeepCopy()
	kubelet := fi.ValueOf(ig.Spec.Kubelet)
	kubelet.Taints = append(kubelet.Taints, karpv1.UnregisteredTaintKey+"=:"+string(corev1.TaintEffectNoExecute))
	kubelet.Taints = slices.Compact(slices.Sorted(slices.Values(kubelet.Taints)))
	ig.Spec.Kubelet = &kubelet
	return ig
}

func (b *nodeBootstrap) keypairNames() []string {
	return model.KeypairNamesForInstanceGroup(b.builder.Cluster, b.groups[0].ig)
}

func (b *nodeBootstrap) GetDependencies(tasks map[string]fi.CloudupTask) []fi.CloudupTask {
	var needs []fi.CloudupTask
	for _, task := range cloud.AddressTasks(tasks) {
		needs = append(needs, task)
	}
	for _, name := range b.keypairNames() {
		needs = append(needs, tasks["Keypair/"+name])
	}
	return needs
}

func (b *nodeBootstrap) Run(c *fi.CloudupContext) error {
	if b.Lifecycle == fi.LifecycleIgnore {
		return nil
	}
	_, err := b.refresh(c)
	return err
}

// refresh computes the files from the cloud and the key store as they are now, so it needs no task to have run.
// It reports whether they may differ from the last time.
func (b *nodeBootstrap) refresh(c *fi.CloudupContext) (bool, error) {
	readKeysets := progress.Start(func() (map[string]*fi.Keyset, error) { return b.findKeysets(c) })
	addresses, addressesErr := findAddresses(c)
	keysets, err := readKeysets()
	if err := cmp.Or(addressesErr, err); err != nil {
		return false, err
	}
	inputs := fmt.Sprint(addresses)
	for _, name := range slices.Sorted(maps.Keys(keysets)) {
		inputs += fmt.Sprint(keysets[name].Primary.Id, slices.Sorted(maps.Keys(keysets[name].Items)))
	}
	if inputs == b.builtFrom {
		return false, nil
	}
	configs := &configBuilder{builder: b.builder, addresses: addresses, keysets: keysets, additions: map[string]func(*nodeup.Config, *nodeup.BootConfig){}}
	// One script serves every group, so that the region of an S3 file repository is looked up once.
	script := resources.NodeUpScript{NodeUpAssets: b.builder.NodeUpAssets, CloudProvider: string(b.builder.Cluster.GetCloudProvider())}
	script.WithProxyEnv(b.builder.Cluster)
	script.WithSysctls()
	if err := script.ResolveS3Region(c.Context(), vfs.Context); err != nil {
		return false, err
	}
	b.build = func(files *groupFiles) error { return files.build(configs, script) }
	for _, files := range b.groups {
		if err := b.build(files); err != nil {
			return false, fmt.Errorf("building the bootstrap script of group %s: %w", files.ig.Name, err)
		}
	}
	b.builtFrom = inputs
	return true, nil
}

func (f *groupFiles) build(configs *configBuilder, script resources.NodeUpScript) error {
	config, boot, err := configs.build(f.ig)
	if err != nil {
		return err
	}
	configData, err := utils.YamlMarshal(config)
	if err != nil {
		return err
	}
	boot.NodeupConfigHash = published.HashOfConfig(configData)
	script.BootConfig, script.CompressUserData = boot, fi.ValueOf(f.ig.Spec.CompressUserData)
	script.WithEnvironmentVariables(configs.builder.Cluster, f.ig)
	resource, err := script.Build()
	if err != nil {
		return err
	}
	scriptData, err := fi.ResourceAsBytes(resource)
	f.config.Resource, f.script.Resource = fi.NewBytesResource(configData), fi.NewBytesResource(scriptData)
	return err
}

// findAddresses returns none for a load balancer that does not exist yet.
func findAddresses(c *fi.CloudupContext) (model.WellKnownAddresses, error) {
	addresses := model.WellKnownAddresses{}
	for _, task := range cloud.AddressTasks(c.AllTasks()) {
		found, err := task.FindAddresses(c)
		if err != nil {
			return nil, fmt.Errorf("finding the addresses of the control plane: %w", err)
		}
		for _, service := range task.GetWellKnownServices() {
			addresses[service] = slices.Sorted(slices.Values(append(addresses[service], found...)))
		}
	}
	return addresses, nil
}

// findKeysets returns kOps's placeholder for a key that does not exist yet.
func (b *nodeBootstrap) findKeysets(c *fi.CloudupContext) (map[string]*fi.Keyset, error) {
	keysets := map[string]*fi.Keyset{}
	for _, name := range b.keypairNames() {
		keyset, err := c.T.Keystore.FindKeyset(c.Context(), name)
		if err != nil {
			return nil, fmt.Errorf("reading the keyset %s: %w", name, err)
		}
		if keyset == nil || keyset.Primary == nil {
			keyset = new(fitasks.Keypair).Keyset()
		}
		keysets[name] = keyset
	}
	return keysets, nil
}

// ConfigTaskName names the ManagedFile task of a group's nodeup config. Like ScriptTaskName it is kOps's name,
// so that Terraform's addresses stay when a cluster moves between the two.
func ConfigTaskName(group string) string { return "nodeupconfig-" + group }

// ScriptTaskName names the ManagedFile task of a group's bootstrap script.
func ScriptTaskName(group string) string { return "nodeupscript-" + group }

// ReplaceCloudGroups puts a nodeup config and a bootstrap script in place of each Karpenter group's template and cloud group.
func ReplaceCloudGroups(c *fi.CloudupModelBuilderContext, driver cloud.Driver, builder *model.BootstrapScriptBuilder) error {
	driver.RemoveCloudGroups(c.Tasks, builder.KopsModelContext)
	groups := api.KarpenterGroups(builder.InstanceGroups)
	if len(groups) == 0 {
		return nil
	}
	task := &nodeBootstrap{Lifecycle: builder.Lifecycle, builder: builder}
	for _, ig := range groups {
		if ig.Spec.Role != kops.InstanceGroupRoleNode {
			return fmt.Errorf("InstanceGroup/%s: spec.role: Karpenter manages only groups of role Node", ig.Name)
		}
		files := task.add(ig)
		delete(c.Tasks, "BootstrapScript/"+ig.Name)
		for _, file := range []*fitasks.ManagedFile{
			{Name: new(ConfigTaskName(ig.Name)), Location: new(api.ConfigPath(ig.Name)), Contents: &files.config},
			{Name: new(ScriptTaskName(ig.Name)), Location: new(api.ScriptPath(ig.Name)), Contents: &files.script},
		} {
			file.Lifecycle = builder.Lifecycle
			delete(c.Tasks, "ManagedFile/"+*file.Name)
			c.AddTask(file)
		}
	}
	c.AddTask(task)
	return nil
}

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
