package kopsgraph

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/pkg/model/components"
	"k8s.io/kops/pkg/nodemodel"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/fitasks"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

// Nodes holds the bootstrap tasks of an update's Karpenter groups, outside the graph:
// a config must not be published long before the NodeClass that holds its hash.
type Nodes struct {
	// Groups are the Karpenter groups in this update, with kOps's defaults.
	Groups        []*kops.InstanceGroup
	SSHPublicKeys [][]byte

	graph *Graph
	// bootstrap is nil if it has no group to compute.
	bootstrap *nodeBootstrap
	// byKops are kOps's own tasks for the groups whose config must stay as kOps has it.
	byKops []fi.CloudupTask
	// contents holds the groups' files by their location.
	contents map[string]fi.Resource
}

// TakeNodes takes the Karpenter groups out of the graph. written holds the groups that it was built from,
// and compatible tells which of them are to be rendered as kOps would.
func (g *Graph) TakeNodes(ctx context.Context, written []*kops.InstanceGroup, compatible func(*kops.InstanceGroup) bool) (*Nodes, error) {
	n := &Nodes{graph: g, contents: map[string]fi.Resource{}}
	// A warm pool would put its images and its lifecycle hook into the config of a node that has neither.
	cluster := g.Model.Cluster.DeepCopy()
	hadWarmPool := g.driver.RemoveWarmPool(cluster)
	if err := g.matchKubeProxy(cluster); err != nil {
		return nil, err
	}
	context := *g.Model
	context.Cluster, context.InstanceGroups = cluster, nil
	for i, ig := range written {
		if !api.IsKarpenter(ig) || !g.Options.Selects(ig) {
			continue
		}
		ig = populated(ig, g.Model.AllInstanceGroups[i])
		n.Groups = append(n.Groups, ig)
		if compatible(ig) && (ig.Spec.WarmPool != nil || hadWarmPool) {
			// Only kOps knows these images, and leaving them out would replace the nodes.
			g.Model.AllInstanceGroups[i].Spec.MachineType = ig.Spec.MachineType
			n.takeKopsTask(g.Tasks, ig.Name)
			continue
		}
		ig.Spec.WarmPool = nil
		context.InstanceGroups = append(context.InstanceGroups, ig)
	}
	builder, err := g.scriptBuilder(ctx, &context)
	if err != nil {
		return nil, err
	}
	if err := ReplaceCloudGroups(g.BuilderContext(ctx), g.driver, builder); err != nil {
		return nil, err
	}
	n.bootstrap = cloud.Take(g.Tasks, func(*nodeBootstrap) bool { return true })
	for _, ig := range n.Groups {
		for _, key := range []string{"ManagedFile/" + ConfigTaskName(ig.Name), "ManagedFile/" + ScriptTaskName(ig.Name)} {
			file := g.Tasks[key].(*fitasks.ManagedFile)
			n.contents[*file.Location] = file.Contents
			delete(g.Tasks, key)
		}
	}
	keys, err := g.stored.sshKeys()
	if err != nil {
		return nil, fmt.Errorf("reading the SSH public keys: %w", err)
	}
	n.SSHPublicKeys = lo.Map(keys, func(key *kops.SSHCredential, _ int) []byte { return []byte(key.Spec.PublicKey) })
	return n, nil
}

func (n *Nodes) takeKopsTask(tasks map[string]fi.CloudupTask, group string) {
	task := cloud.Take(tasks, func(task *model.BootstrapScript) bool { return task.Name == group })
	// The task learns of the load balancers when it is asked for its dependencies.
	task.GetDependencies(tasks)
	task.Lifecycle = fi.LifecycleSync
	n.byKops = append(n.byKops, task)
}

// matchKubeProxy keeps kube-proxy at the kubelets' version. kOps raises it at once,
// which would replace Karpenter's nodes ahead of the control plane, and again after it.
func (g *Graph) matchKubeProxy(cluster *kops.Cluster) (err error) {
	version := g.Assets.KubeletSupportedVersion
	if version == "" || cluster.Spec.KubeProxy == nil {
		return nil
	}
	spec := cluster.Spec
	spec.KubernetesVersion = version
	if cluster.Spec.KubeProxy.Image, err = components.Image("kube-proxy", &spec, g.Assets); err != nil {
		return fmt.Errorf("finding the image of kube-proxy %s: %w", version, err)
	}
	return nil
}

func (g *Graph) scriptBuilder(ctx context.Context, context *model.KopsModelContext) (*model.BootstrapScriptBuilder, error) {
	nodeup, err := nodemodel.BuildNodeUpAssets(ctx, g.Assets)
	if err != nil {
		return nil, fmt.Errorf("finding nodeup: %w", err)
	}
	// The hash of the encryption config reaches API servers only.
	configs, err := nodemodel.NewNodeUpConfigBuilder(context.Cluster, g.Assets, "")
	if err != nil {
		return nil, fmt.Errorf("preparing nodeup's config: %w", err)
	}
	return &model.BootstrapScriptBuilder{
		KopsModelContext: context, Lifecycle: g.ClusterLifecycle, NodeUpAssets: nodeup.NodeUpAssets, NodeUpConfigBuilder: configs,
	}, nil
}

// Refresh computes the files from the cloud and the key store as they are now, and reports whether they may differ from the last time.
func (n *Nodes) Refresh(ctx context.Context) (bool, error) {
	c := n.graph.TaskContext(ctx, nil)
	if len(n.byKops) > 0 {
		// kOps's task takes its keys from the keypairs' tasks, which read them when they are asked to find themselves.
		for _, name := range model.KeypairNamesForInstanceGroup(c.T.Cluster, n.Groups[0]) {
			if _, err := c.AllTasks()["Keypair/"+name].(*fitasks.Keypair).Find(c); err != nil {
				return false, fmt.Errorf("reading the keyset %s: %w", name, err)
			}
		}
	}
	for _, task := range n.byKops {
		if err := task.Run(c); err != nil {
			return false, fmt.Errorf("building a bootstrap script: %w", err)
		}
	}
	if n.bootstrap == nil {
		return len(n.byKops) > 0, nil
	}
	stale, err := n.bootstrap.refresh(c)
	return stale || len(n.byKops) > 0, err
}

// Files returns a group's nodeup config and bootstrap script, as the last Refresh computed them.
func (n *Nodes) Files(group string) (config, script []byte, err error) {
	if config, err = fi.ResourceAsBytes(n.contents[api.ConfigPath(group)]); err != nil {
		return nil, nil, err
	}
	script, err = fi.ResourceAsBytes(n.contents[api.ScriptPath(group)])
	return config, script, err
}

// Rebuild returns the files that a changed copy of one of Groups would have. It is not for a group that is rendered as kOps would.
func (n *Nodes) Rebuild(ig *kops.InstanceGroup) (config, script []byte, err error) {
	files := &groupFiles{ig: withUnregisteredTaint(ig)}
	if err := n.bootstrap.build(files); err != nil {
		return nil, nil, fmt.Errorf("building the bootstrap script of group %s: %w", ig.Name, err)
	}
	if config, err = fi.ResourceAsBytes(files.config.Resource); err != nil {
		return nil, nil, err
	}
	script, err = fi.ResourceAsBytes(files.script.Resource)
	return config, script, err
}

// NvidiaEnabled reports whether a Cluster's or a group's containerd turns GPU support on.
func NvidiaEnabled(containerd *kops.ContainerdConfig) bool {
	return fi.ValueOf(fi.ValueOf(fi.ValueOf(containerd).NvidiaGPU).Enabled)
}

const (
	gpuLabel = "kops.k8s.io/gpu"
	gpuTaint = "nvidia.com/gpu"
)

// MarkGPU gives a group, as it was written, the label and the taint that kOps gives GPU nodes.
func MarkGPU(ig *kops.InstanceGroup) {
	ig.Spec.NodeLabels = labels.Merge(ig.Spec.NodeLabels, labels.Set{gpuLabel: "1"})
	if !slices.ContainsFunc(ig.Spec.Taints, func(taint string) bool { return strings.HasPrefix(taint, gpuTaint) }) {
		ig.Spec.Taints = append(ig.Spec.Taints, gpuTaint+":NoSchedule")
	}
}

// WithGPUMarks is MarkGPU for a group that has kOps's defaults. It returns a copy, or nil if the group has the marks.
func WithGPUMarks(ig *kops.InstanceGroup) *kops.InstanceGroup {
	marked := ig.DeepCopy()
	if MarkGPU(marked); ig.Spec.NodeLabels[gpuLabel] == "1" && len(marked.Spec.Taints) == len(ig.Spec.Taints) {
		return nil
	}
	kubelet := marked.Spec.Kubelet
	kubelet.NodeLabels = labels.Merge(kubelet.NodeLabels, labels.Set{gpuLabel: "1"})
	kubelet.Taints = slices.Compact(slices.Sorted(slices.Values(slices.Concat(kubelet.Taints, marked.Spec.Taints))))
	return marked
}

// nvidiaDefaults lets a group turn on GPU support by itself. kOps then adds its NVIDIA addon, but cannot render it,
// as it reads the addon's image from the Cluster. This task puts it there after the nodes' configs are built, so that they stay as they are.
type nvidiaDefaults struct{ cluster *kops.Cluster }

func (g *Graph) completeNvidiaAddon() {
	cluster := g.Model.Cluster
	if !NvidiaEnabled(cluster.Spec.Containerd) &&
		slices.ContainsFunc(g.Model.AllInstanceGroups, func(ig *kops.InstanceGroup) bool { return NvidiaEnabled(ig.Spec.Containerd) }) {
		g.Tasks["nvidiaDefaults/addon"] = &nvidiaDefaults{cluster: cluster}
	}
}

func (*nvidiaDefaults) GetDependencies(tasks map[string]fi.CloudupTask) []fi.CloudupTask {
	var scripts []fi.CloudupTask
	for _, task := range tasks {
		if _, ok := task.(*model.BootstrapScript); ok {
			scripts = append(scripts, task)
		}
	}
	return scripts
}

func (t *nvidiaDefaults) Run(*fi.CloudupContext) error {
	config := fi.ValueOf(t.cluster.Spec.Containerd.NvidiaGPU)
	if config.DevicePluginImage == "" {
		config.DevicePluginImage = kops.NvidiaDevicePluginImage
	}
	t.cluster.Spec.Containerd.NvidiaGPU = &config
	return nil
}

// isolateNvidia gives the Cluster a copy of its GPU settings until the result is called.
// kOps merges a group's settings into the Cluster's own, from where they would reach every group that is built later.
func isolateNvidia(cluster *kops.Cluster, ig *kops.InstanceGroup) (restore func()) {
	shared := fi.ValueOf(cluster.Spec.Containerd).NvidiaGPU
	if shared == nil || fi.ValueOf(ig.Spec.Containerd).NvidiaGPU == nil {
		return func() {}
	}
	cluster.Spec.Containerd.NvidiaGPU = shared.DeepCopy()
	return func() { cluster.Spec.Containerd.NvidiaGPU = shared }
}
