package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/migrate"
	"github.com/kops-karpenter/kops-karpenter/internal/planner"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

func addAcceptUnschedulable(flags *pflag.FlagSet, accept *bool) {
	flags.BoolVar(accept, forecast.AcceptFlag, false, "go on although the forecast says that pods would find no node")
}

// podCheck forecasts for a command that takes nodes away.
type podCheck struct {
	*app
	// to takes the forecast.
	to          io.Writer
	yes, accept bool
}

// hasKarpenter is false for a cluster that must cost no more calls, and need no more rights, than with kOps.
func hasKarpenter(f *live.Fleet) bool {
	return f.Driver != nil && f.Cluster.Spec.Karpenter != nil && f.Cluster.Spec.Karpenter.Enabled
}

func sourceOf(f *live.Fleet) forecast.Source {
	return forecast.Source{Driver: f.Driver, Cluster: f.Cluster, Cloud: f.KopsCloud, REST: f.REST}
}

// run prints the forecast. It fails if the command is to go ahead and would strand pods without consent.
func (c podCheck) run(ctx context.Context, f *live.Fleet, changes ...forecast.GroupChange) error {
	if len(changes) == 0 || !hasKarpenter(f) {
		return nil
	}
	var names []string
	for _, change := range changes {
		names = append(names, change.Name)
	}
	result := forecast.Unknown(errors.New("the API server was not asked, or did not answer"), names...)
	if f.REST != nil {
		result = forecast.Try(ctx, sourceOf(f).Gather, f.Driver, forecast.Change{Cluster: f.Cluster, Groups: changes}, names...)
	}
	if err := context.Cause(ctx); err != nil || len(result) == 0 {
		return err
	}
	fmt.Fprint(c.to, "\n", strings.TrimSuffix(result.String(), "\n"))
	switch refusals := result.Refusals(); {
	case c.accept:
	case c.yes:
		return refusals.Err()
	default:
		c.report(asWarnings(refusals))
	}
	return nil
}

// replacement is the change that replaces some of a group's instances, with what was last published for it.
func replacement(spec *kops.InstanceGroup, manifest *published.Manifest, instances []string) forecast.GroupChange {
	change := forecast.GroupChange{Name: spec.Name, Nodes: instances, Rolled: true}
	if !api.IsKarpenter(spec) {
		change.Ordinary = spec
	} else if group := manifest.Groups[spec.Name]; group != nil {
		change.Objects = group.Objects()
	}
	return change
}

// replacing returns the check for a run that replaces instances, which are given by group.
func (c podCheck) replacing(f *live.Fleet) func(context.Context, map[string][]string) error {
	return func(ctx context.Context, instances map[string][]string) error {
		if len(instances) == 0 || !hasKarpenter(f) {
			return nil
		}
		manifest, err := published.ReadManifest(ctx, f.Base)
		if err != nil {
			return err
		}
		var changes []forecast.GroupChange
		for _, name := range slices.Sorted(maps.Keys(instances)) {
			if spec, unowned := f.Group(name); unowned != nil {
				changes = append(changes, forecast.GroupChange{Name: name, Nodes: instances[name]})
			} else if spec.Spec.Role.HasNode() {
				changes = append(changes, replacement(spec, manifest, instances[name]))
			}
		}
		return c.run(ctx, f, changes...)
	}
}

// instance checks the deletion of one instance.
func (c podCheck) instance(ctx context.Context, f *live.Fleet, instance *live.Instance) error {
	group := instance.InstanceGroup
	if instance.Ordinary != nil {
		group = instance.Ordinary.CloudInstanceGroup.InstanceGroup.Name
	} else if group == "" {
		group = instance.NodePool
	}
	if instance.NodeName == "" && f.REST != nil {
		return nil
	}
	return c.replacing(f)(ctx, map[string][]string{group: {instance.NodeName}})
}

// groupDeletion checks the deletion of a group. As kOps needs no API server for that, one that does not answer is no error.
func (c podCheck) groupDeletion(ctx context.Context, f *live.Fleet, group *kops.InstanceGroup, reach fleetFlags) error {
	if !hasKarpenter(f) || !group.Spec.Role.HasNode() {
		return nil
	}
	if f.REST == nil && !reach.cloudOnly {
		if connected, err := c.reachForDeletion(ctx, f, f.Cluster, reach); err == nil {
			f = connected
		}
	}
	return c.run(ctx, f, deletionOf(ctx, f, group.Name))
}

// deletionOf asks the cloud for an ordinary group's instances. Failing that, the forecast goes by the nodes' labels.
func deletionOf(ctx context.Context, f *live.Fleet, name string) forecast.GroupChange {
	change := forecast.GroupChange{Name: name, Deleted: true}
	if spec, err := f.Group(name); err == nil && !api.IsKarpenter(spec) && f.REST != nil {
		machines, _ := f.OrdinaryMachines(ctx, spec)
		for _, m := range machines {
			if m.Node != nil {
				change.Nodes = append(change.Nodes, m.Node.Name)
			}
		}
	}
	return change
}

// migration checks the whole of a migration: the old nodes go, and the new groups are there.
func (c podCheck) migration(ctx context.Context, o migrate.Options, groups []*kops.InstanceGroup) error {
	f, err := c.openFleetAt(ctx, o.Cluster, o.REST)
	if err != nil || len(groups) == 0 {
		return err
	}
	isNew := func(g *kops.InstanceGroup) bool {
		return slices.ContainsFunc(groups, func(other *kops.InstanceGroup) bool { return other.Name == g.Name })
	}
	objects, _, err := o.Render(ctx, o.Cluster, append(slices.DeleteFunc(slices.Clone(f.Groups()), isNew), groups...))
	if err != nil {
		return err
	}
	var changes []forecast.GroupChange
	for _, g := range groups {
		change := forecast.GroupChange{Name: g.Name, AllNodes: true}
		if old, isGroup := strings.CutPrefix(g.Annotations[api.MigrationAnnotation], api.KindInstanceGroup+"/"); isGroup {
			change = deletionOf(ctx, f, old)
		}
		for _, object := range objects {
			if published.OwnerOf(object) == g.Name {
				change.Objects = append(change.Objects, object)
			}
		}
		if !api.IsKarpenter(g) {
			change.Ordinary = g
		}
		changes = append(changes, change)
	}
	return c.run(ctx, f, changes...)
}

// forecastDiff counts the nodes of a diff, and forecasts it, from a snapshot.
func (a *app) forecastDiff(ctx context.Context, file string, result *cloudup.DiffResult, to cloudup.Spec) error {
	s, err := a.readSnapshot(file)
	if err != nil {
		return err
	}
	if s.Cluster != to.Cluster.Name || s.Cloud != to.Cluster.GetCloudProvider() {
		return fmt.Errorf("--snapshot: %s is of %s on %s, and the specs are of %s on %s", file, s.Cluster, s.Cloud, to.Cluster.Name, to.Cluster.GetCloudProvider())
	}
	driver, err := s.Driver(drivers.All())
	if err != nil {
		return err
	}
	nodes := &planner.Live{Now: s.Time}
	for _, claim := range s.NodeClaims {
		nodes.Claims = append(nodes.Claims, *claim)
	}
	if result.Plan, err = planner.WithNodes(result.Plan, nodes); err != nil {
		return err
	}
	if change, losing := planner.ChangeOf(result.Plan, to.Cluster, to.InstanceGroups); len(losing) > 0 {
		planner.SetForecast(result.Plan, forecast.Try(ctx, func(context.Context) (*forecast.Snapshot, error) { return s, nil }, driver, change, losing...))
	}
	refusals, warnings := planner.ForecastOf(result.Plan).Findings()
	result.Refusals = append(result.Plan.Refusals(planner.Consent{}, func(string) bool { return false }), refusals...)
	result.Findings = append(result.Findings, warnings...)
	return ctx.Err()
}

// warnOfPendingPods names the workloads that no group can hold. It reads the whole cluster only if a pod waits.
func (a *app) warnOfPendingPods(ctx context.Context, f *live.Fleet) {
	if !hasKarpenter(f) {
		return
	}
	var (
		s       *forecast.Snapshot
		pending []forecast.Pods
	)
	waiting, err := sourceOf(f).HasPendingPods(ctx)
	if err == nil && waiting {
		if s, err = sourceOf(f).Gather(ctx); err == nil {
			pending, err = forecast.Pending(ctx, s, f.Driver)
		}
	}
	if err != nil {
		fmt.Fprintf(a.errOut, "warning: Pending pods were not looked into: %v\n", err)
	}
	for _, p := range pending {
		fmt.Fprintf(a.errOut, "warning: Pending, because no group can hold them: %s: %s. See \"explain pod\"\n", p.Subject(), p.Reason)
	}
}
