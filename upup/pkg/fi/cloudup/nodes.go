package cloudup

import (
	"context"
	"fmt"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/pkg/nodemodel"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/fitasks"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
)

// nodes holds the bootstrap tasks of an update's Karpenter groups, outside the graph:
// a config must not be published long before the NodeClass that holds its hash.
type nodes struct {
	// groups are the Karpenter groups in this update, populated.
	groups        []*kops.InstanceGroup
	sshPublicKeys [][]byte
	// bootstrap is nil if it has no group to compute.
	bootstrap *nodeBootstrap
	// byStock are kOps's own tasks for the groups whose config must stay as kOps has it.
	byStock []fi.CloudupTask
	// contents holds the groups' files by their location.
	contents map[string]fi.Resource
}

func (u *update) buildNodes(ctx context.Context, views []*kops.InstanceGroup) (*nodes, error) {
	n := &nodes{contents: map[string]fi.Resource{}}
	tasks := u.graph.tasks
	// A warm pool would put its images and its lifecycle hook into the config of a node that has neither.
	cluster := u.graph.model.Cluster.DeepCopy()
	if aws := cluster.Spec.CloudProvider.AWS; aws != nil {
		aws.WarmPool = nil
	}
	if err := u.holdKubeProxy(cluster); err != nil {
		return nil, err
	}
	context := *u.graph.model
	context.Cluster, context.InstanceGroups = cluster, nil
	for i, written := range u.InstanceGroups {
		if !isKarpenter(written) || !u.selected(written) {
			continue
		}
		ig := populated(written, views[i])
		n.groups = append(n.groups, ig)
		if u.renderer.Compatible(ig) && (ig.Spec.WarmPool != nil || u.Cluster.Spec.CloudProvider.AWS.WarmPool != nil) {
			// Only kOps knows these images, and leaving them out would replace the nodes.
			views[i].Spec.MachineType = ig.Spec.MachineType
			n.takeStockTask(tasks, ig.Name)
			continue
		}
		ig.Spec.WarmPool = nil
		context.InstanceGroups = append(context.InstanceGroups, ig)
	}
	builder, err := u.modelBuilder(ctx, &context)
	if err != nil {
		return nil, err
	}
	if err := builder.Build(u.graph.builderContext(ctx)); err != nil {
		return nil, err
	}
	n.bootstrap = take(tasks, func(*nodeBootstrap) bool { return true })
	for _, ig := range n.groups {
		for _, key := range []string{"ManagedFile/" + configTaskName(ig.Name), "ManagedFile/" + scriptTaskName(ig.Name)} {
			file := tasks[key].(*fitasks.ManagedFile)
			n.contents[*file.Location] = file.Contents
			delete(tasks, key)
		}
	}
	n.sshPublicKeys, err = u.sshPublicKeys()
	return n, err
}

func (n *nodes) takeStockTask(tasks map[string]fi.CloudupTask, group string) {
	task := take(tasks, func(task *model.BootstrapScript) bool { return task.Name == group })
	// The task learns of the load balancers when it is asked for its dependencies.
	task.GetDependencies(tasks)
	task.Lifecycle = fi.LifecycleSync
	n.byStock = append(n.byStock, task)
}

func (u *update) modelBuilder(ctx context.Context, context *model.KopsModelContext) (fi.CloudupModelBuilder, error) {
	nodeup, err := nodemodel.BuildNodeUpAssets(ctx, u.graph.assets)
	if err != nil {
		return nil, fmt.Errorf("finding nodeup: %w", err)
	}
	// The hash of the encryption config reaches API servers only.
	configs, err := nodemodel.NewNodeUpConfigBuilder(context.Cluster, u.graph.assets, "")
	if err != nil {
		return nil, fmt.Errorf("preparing nodeup's config: %w", err)
	}
	scripts := &model.BootstrapScriptBuilder{
		KopsModelContext: context, Lifecycle: u.graph.lifecycles.cluster, NodeUpAssets: nodeup.NodeUpAssets, NodeUpConfigBuilder: configs,
	}
	if u.Cluster.GetCloudProvider() == kops.CloudProviderGCE {
		return &GCEModelBuilder{BootstrapScriptBuilder: scripts}, nil
	}
	return &AWSModelBuilder{BootstrapScriptBuilder: scripts}, nil
}

func (u *update) sshPublicKeys() ([][]byte, error) {
	store, err := u.Clientset.SSHCredentialStore(u.Cluster)
	if err != nil {
		return nil, fmt.Errorf("opening the SSH key store: %w", err)
	}
	credentials, err := store.FindSSHPublicKeys()
	if err != nil {
		return nil, fmt.Errorf("reading the SSH public keys: %w", err)
	}
	var keys [][]byte
	for _, credential := range credentials {
		keys = append(keys, []byte(credential.Spec.PublicKey))
	}
	return keys, nil
}

// refresh computes the files, and reports whether they may differ from the last time.
func (n *nodes) refresh(c *fi.CloudupContext) (bool, error) {
	if len(n.byStock) > 0 {
		// kOps's task takes its keys from the keypairs' tasks, which read them when they are asked to find themselves.
		for _, name := range model.KeypairNamesForInstanceGroup(c.T.Cluster, n.groups[0]) {
			if _, err := c.AllTasks()["Keypair/"+name].(*fitasks.Keypair).Find(c); err != nil {
				return false, fmt.Errorf("reading the keyset %s: %w", name, err)
			}
		}
	}
	for _, task := range n.byStock {
		if err := task.Run(c); err != nil {
			return false, fmt.Errorf("building a bootstrap script: %w", err)
		}
	}
	if n.bootstrap == nil {
		return len(n.byStock) > 0, nil
	}
	stale, err := n.bootstrap.refresh(c)
	return stale || len(n.byStock) > 0, err
}

func (n *nodes) files(group string) (config, script []byte, err error) {
	if config, err = fi.ResourceAsBytes(n.contents[api.ConfigPath(group)]); err != nil {
		return nil, nil, err
	}
	script, err = fi.ResourceAsBytes(n.contents[api.ScriptPath(group)])
	return config, script, err
}
