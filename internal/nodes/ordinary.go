package nodes

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/cloudinstances"
	"k8s.io/kops/pkg/instancegroups"
	"k8s.io/kops/pkg/validation"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/utils/ptr"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// rollOrdinary hands the chosen cloud groups to kOps's roller.
func rollOrdinary(ctx context.Context, f *live.Fleet, all map[string]*cloudinstances.CloudInstanceGroup, o *ops.RollOptions, left map[string]int, chosen func(*kops.InstanceGroup) bool) error {
	groups := maps.Clone(all)
	maps.DeleteFunc(groups, func(_ string, g *cloudinstances.CloudInstanceGroup) bool {
		return !chosen(g.InstanceGroup) || len(g.NeedUpdate) == 0 && !o.Force
	})
	if len(groups) == 0 {
		return nil
	}
	roller, err := kopsRoller(ctx, f, o)
	if err != nil {
		return err
	}
	if o.MaxNodes > 0 {
		limitGroups(groups, o, left)
		roller.Force = false
	}
	err = runKopsRoller(ctx, roller, func() error { return roller.RollingUpdate(ctx, groups, f.List) })
	if err == nil && !roller.Interactive {
		o.Confirm = nil // the user may have answered "always"
	}
	return err
}

func kopsRoller(ctx context.Context, f *live.Fleet, o *ops.RollOptions) (*instancegroups.RollingUpdateCluster, error) {
	roller := &instancegroups.RollingUpdateCluster{
		Clientset: f.Clientset, Cluster: f.Cluster, ClusterName: f.Cluster.Name, Cloud: f.KopsCloud, CloudOnly: f.API == nil,
		Force: o.Force, Interactive: o.Confirm != nil, FailOnDrainError: o.FailOnDrainError, FailOnValidate: o.FailOnValidate,
		MasterInterval: o.ControlPlaneInterval, NodeInterval: o.NodeInterval, BastionInterval: o.BastionInterval,
		PostDrainDelay: o.PostDrainDelay, DrainTimeout: o.DrainTimeout, ValidationTimeout: o.ValidationTimeout, ValidateCount: o.ValidateCount,
		ValidateTickDuration: progress.ReminderInterval, ValidateSuccessDuration: validationInterval,
	}
	// On other clouds the roller needs the cloud's own type.
	if f.Driver != nil {
		roller.Cloud = f.Cloud(ctx)
	}
	// A lone API server cannot be drained once it is out of its load balancer.
	servers := 0
	for _, group := range f.Groups() {
		if role := group.Spec.Role; role == kops.InstanceGroupRoleControlPlane || role == kops.InstanceGroupRoleAPIServer {
			servers += int(ptr.Deref(group.Spec.MinSize, 1))
		}
	}
	roller.Options.DeregisterControlPlaneNodes = servers > 1
	if f.API == nil {
		return roller, nil
	}
	if f.RunsKarpenter() {
		roller.Cloud = &handOverCloud{Cloud: roller.Cloud, ctx: ctx, fleet: f, o: o}
	}
	var err error
	roller.K8sClient = f.API.Kube
	roller.ClusterValidator, err = validation.NewClusterValidator(f.Cluster, roller.Cloud, f.List, nil, nil, 0, f.API.Config, f.API.Kube)
	return roller, err
}

// limitGroups shows kOps's roller no more than --max-nodes instances of an InstanceGroup as needing an update.
func limitGroups(groups map[string]*cloudinstances.CloudInstanceGroup, o *ops.RollOptions, left map[string]int) {
	taken := map[string]int{}
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		group := *groups[key]
		if o.Force {
			group.NeedUpdate, group.Ready = slices.Concat(group.NeedUpdate, group.Ready), nil
		}
		name := group.InstanceGroup.Name
		n := min(len(group.NeedUpdate), o.MaxNodes-taken[name])
		taken[name] += n
		left[name] += len(group.NeedUpdate) - n
		group.NeedUpdate, group.Ready = group.NeedUpdate[:n:n], slices.Concat(group.Ready, group.NeedUpdate[n:])
		groups[key] = &group
	}
}

// handOverCloud gives lone pods a successor in kOps's roller, which deregisters an instance between its cordon and its drain.
// The methods of fi.Cloud take no context, so it has one.
type handOverCloud struct {
	fi.Cloud
	ctx   context.Context
	fleet *live.Fleet
	o     *ops.RollOptions

	mutex sync.Mutex
	nodes []string
}

func (c *handOverCloud) DeregisterInstance(instance *cloudinstances.CloudInstance) error {
	if group := instance.CloudInstanceGroup.InstanceGroup; instance.Node != nil && isWorker(group) {
		c.mutex.Lock()
		c.nodes = append(c.nodes, instance.Node.Name)
		c.mutex.Unlock()
		if err := newRoller(c.fleet, group, c.o, api.Pace{}).handOver(c.ctx, []*live.Machine{{Node: instance.Node}}, false); err != nil {
			return err
		}
	}
	return c.Cloud.DeregisterInstance(instance)
}

// runKopsRoller gives lone pods back to their ReplicaSets if the roller fails before it has evicted them.
func runKopsRoller(ctx context.Context, roller *instancegroups.RollingUpdateCluster, run func() error) error {
	err := live.Interruptible(ctx, run)
	c, handsOver := roller.Cloud.(*handOverCloud)
	if err == nil || !handsOver {
		return err
	}
	ctx, cancel := live.CleanupContext(ctx)
	defer cancel()
	c.mutex.Lock()
	defer c.mutex.Unlock()
	return errors.Join(err, (&Drainer{Operation: &live.Operation{Fleet: c.fleet, Reporter: c.fleet.Reporter()}}).relabel(ctx, sets.New(c.nodes...)))
}
