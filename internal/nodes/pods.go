package nodes

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/cloudinstances"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podutil "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// CheckPods announces what becomes of the pods on the nodes that a command takes away.
// It fails if some would find no node, or no forecast can be made, and the command is to go ahead without consent to that.
func CheckPods(ctx context.Context, f *live.Fleet, yes, accept bool, changes ...forecast.GroupChange) error {
	if len(changes) == 0 || !f.RunsKarpenter() {
		return nil
	}
	names := lo.Map(changes, func(c forecast.GroupChange, _ int) string { return c.Name })
	result := forecast.OfCluster(ctx, f, forecast.Change{Cluster: f.Cluster, Groups: changes}, names...)
	if err := context.Cause(ctx); err != nil || len(result) == 0 {
		return err
	}
	if err := f.Progress.Announce(result); err != nil || accept {
		f.Stranded = f.Stranded.Union(Stranded(result))
		return err
	}
	if f.API == nil && f.Unreachable == nil {
		// The user has asked to leave the API server alone.
		return nil
	}
	refusals, _ := result.Findings(true)
	if yes {
		return refusals.Err()
	}
	f.Progress.Findings(ops.AsWarnings(refusals))
	return nil
}

// Stranded names the workloads whose pods would find no node.
func Stranded(forecasts ops.Forecasts) sets.Set[string] {
	names := sets.New[string]()
	for _, forecast := range forecasts {
		for _, pods := range forecast.Unschedulable {
			kind, name, _ := strings.Cut(pods.Owner, "/")
			names.Insert(kind + " " + pods.Namespace + "/" + name)
		}
	}
	return names
}

// checkReplacement is CheckPods for instances, given by group, that are replaced from what was last published. drainsFirst tells the groups whose nodes get no replacement beforehand.
func checkReplacement(ctx context.Context, f *live.Fleet, yes, accept bool, instances map[string][]string, drainsFirst func(*kops.InstanceGroup) bool) error {
	if len(instances) == 0 || !f.RunsKarpenter() {
		return nil
	}
	manifest, err := published.ReadManifest(ctx, f.Base)
	if err != nil {
		return err
	}
	var changes []forecast.GroupChange
	for _, name := range slices.Sorted(maps.Keys(instances)) {
		spec := api.GroupNamed(f.Groups(), name)
		change := forecast.GroupChange{Name: name, Nodes: instances[name], Rolled: spec != nil, DrainsFirst: spec != nil && drainsFirst(spec)}
		switch {
		case spec == nil:
		case !isWorker(spec):
			continue
		case !api.IsKarpenter(spec):
			change.Ordinary = spec
		case manifest.Groups[name] != nil:
			change.Objects = manifest.Groups[name].Objects()
		}
		changes = append(changes, change)
	}
	return CheckPods(ctx, f, yes, accept, changes...)
}

// DeletionOf asks the cloud for an ordinary group's instances. Failing that, the forecast goes by the nodes' labels.
func DeletionOf(ctx context.Context, f *live.Fleet, name string) forecast.GroupChange {
	change := forecast.GroupChange{Name: name, Deleted: true}
	if spec, err := f.Group(name); err == nil && !api.IsKarpenter(spec) && f.API != nil {
		machines, _ := f.OrdinaryMachines(ctx, spec)
		change.Nodes = lo.Map(machines, func(m *live.Machine, _ int) string { return m.Node.Name })
	}
	return change
}

// WarnOfPendingPods names the workloads that no group can hold. It reads the whole cluster only if a pod waits.
func WarnOfPendingPods(ctx context.Context, f *live.Fleet) {
	if !f.RunsKarpenter() {
		return
	}
	var pending []ops.Pods
	waiting, err := f.API.Pods(ctx, client.MatchingFields{"spec.nodeName": "", "status.phase": string(corev1.PodPending)})
	if slices.ContainsFunc(waiting, podutil.IsProvisionable) {
		var s *forecast.Snapshot
		if s, err = forecast.Gather(ctx, f); err == nil {
			pending, err = forecast.Pending(ctx, s, f.Driver)
		}
	}
	if err != nil {
		progress.Say(ctx, "warning: Pending pods were not looked into: %v", err)
	}
	for _, p := range pending {
		progress.Say(ctx, `warning: Pending, because no group can hold them: %s: %s. See "explain pod"`, p.Subject(), p.Reason)
	}
}

// HasInstances reports whether the cloud has an instance of an ordinary group, or cannot tell.
func HasInstances(f *live.Fleet, spec *kops.InstanceGroup) bool {
	groups, err := f.OrdinaryGroups([]*kops.InstanceGroup{spec}, &live.Inventory{}, false)
	return err != nil || slices.ContainsFunc(lo.Values(groups), func(g *cloudinstances.CloudInstanceGroup) bool { return len(g.Ready)+len(g.NeedUpdate) > 0 })
}
