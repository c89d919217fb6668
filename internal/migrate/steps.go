package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/nodes"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/rollout"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// step is one part of a migration. It may be run again, also after it has finished.
type step struct {
	title string
	run   func(ctx context.Context, f *live.Fleet) error
}

func (m *Migration) steps() []step {
	var steps []step
	list := func(groups []*kops.InstanceGroup) string { return strings.Join(api.NamesOf(groups), ", ") }
	add := func(needed bool, title string, run func(context.Context, *live.Fleet) error) {
		if needed {
			steps = append(steps, step{title, run})
		}
	}
	adopted := m.adopted()

	add(len(m.unstored) > 0, "Store the groups "+list(m.unstored), m.locked(m.storeGroups))
	add(m.legacy, "Stop the v0.x controller and remove its webhooks. Its nodes keep running", m.stopLegacy)
	add(len(adopted) > 0, "Hand the fields of the NodePools "+list(adopted)+" to kOps", func(ctx context.Context, _ *live.Fleet) error {
		return m.kube.adopt(ctx, adopted)
	})
	add(len(m.Groups) > 0, "Update the cluster and, of its groups, only "+list(m.Groups), func(ctx context.Context, f *live.Fleet) error {
		return m.apply(ctx, f.Groups(), stock.TargetDirect)
	})

	// Every new group proves itself before any old node is touched.
	add(m.legacy, "Wait until a node has joined from each group that has old nodes", m.proveLegacy)
	for _, g := range m.from(api.KindInstanceGroup) {
		add(true, "Wait until nodes of "+g.Name+" have joined", func(ctx context.Context, f *live.Fleet) error { return m.prove(ctx, f, g.Name) })
	}

	add(m.legacy, "Drain the v0.x nodes in steps", m.drainLegacy)
	add(m.legacy, "Delete the v0.x instances, Nodes, launch templates, objects and CRDs", m.removeLegacy)
	for _, g := range m.from(api.KindInstanceGroup) {
		old := strings.TrimPrefix(g.Annotations[api.MigrationAnnotation], api.KindInstanceGroup+"/")
		add(true, "Drain the group "+old+" in steps, then delete it", func(ctx context.Context, f *live.Fleet) error { return m.retireGroup(ctx, f, old) })
	}
	add(len(m.from(api.KindInstanceGroup)) > 0, "Update the cluster again, so that nothing refers to the old groups", func(ctx context.Context, f *live.Fleet) error {
		return m.apply(ctx, f.Groups(), stock.TargetDirect)
	})
	add(len(adopted) > 0, "Replace the nodes of "+list(adopted)+", each new one first", func(ctx context.Context, f *live.Fleet) error {
		// The forecast of the whole migration has covered these nodes.
		o := ops.RollOptions{Yes: true, Groups: api.NamesOf(adopted), AcceptUnschedulable: true, StepOptions: ops.DefaultStepOptions()}
		o.ValidationTimeout, o.DrainTimeout, o.ValidateCount = m.o.JoinTimeout, m.o.DrainTimeout, 1
		_, err := nodes.Roll(ctx, f, o)
		return err
	})
	add(len(adopted) > 0, "Delete the hand-written classes that no pool uses any more", func(ctx context.Context, f *live.Fleet) error {
		return m.removeClasses(ctx, f, adopted)
	})
	add(len(m.Groups) > 0, "Mark the migration as finished", m.locked(m.unmark))
	return steps
}

func (m *Migration) storeGroups(ctx context.Context, _ *live.Fleet) error {
	for _, g := range m.unstored {
		write := store.CreateGroup
		if old := api.GroupNamed(m.stored, g.Name); old != nil {
			write, g.CreationTimestamp = store.UpdateGroup, old.CreationTimestamp
		}
		if err := write(ctx, m.update.Clientset, m.update.Cluster, g); err != nil {
			return err
		}
	}
	return nil
}

func (m *Migration) prove(ctx context.Context, f *live.Fleet, name string) error {
	err := nodes.ProveJoins(ctx, f, name, m.o.JoinTimeout)
	if err != nil && ctx.Err() == nil {
		return fmt.Errorf(`the nodes of %s do not join, so the old ones are left as they are. Mend it with "edit instancegroup %s": %w`, name, words.Shell(name), err)
	}
	return err
}

func (m *Migration) drainOptions() ops.DrainOptions {
	return ops.DrainOptions{Timeout: m.o.DrainTimeout}
}

func (m *Migration) retireGroup(ctx context.Context, f *live.Fleet, name string) error {
	if old := api.GroupNamed(f.Groups(), name); old != nil {
		// Deleting a Karpenter group drains it.
		if !old.IsKarpenterManaged() {
			if err := nodes.EvacuateGroup(ctx, f, name, m.drainOptions()); err != nil {
				return err
			}
		}
		if err := nodes.DeleteGroup(ctx, f, name, m.drainOptions()); err != nil {
			return err
		}
	}
	// kOps leaves a deleted group's nodeup config behind.
	lock, err := published.AcquireLock(ctx, f.Base, f.Cluster)
	if err != nil {
		return err
	}
	defer lock.Release()
	return lock.RemoveGroup(ctx, name)
}

func (m *Migration) unmark(ctx context.Context, _ *live.Fleet) error {
	for _, name := range api.NamesOf(m.Groups) {
		g, err := m.update.Clientset.InstanceGroupsFor(m.update.Cluster).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("reading instance group %q: %w", name, err)
		}
		delete(g.Annotations, api.MigrationAnnotation)
		if err := store.UpdateGroup(ctx, m.update.Clientset, m.update.Cluster, g); err != nil {
			return err
		}
	}
	return nil
}

// Run carries a migration out on a running cluster, or without Yes checks it. r has the cluster and the ways to it.
// Every step can be repeated, and all that a rerun needs to know is in the cluster and in one annotation on each new group.
func Run(ctx context.Context, r update.Request, o ops.MigrateOptions) (*ops.Migration, error) {
	r.Consent = ops.Consent{AcceptReplacement: true, AcceptUnschedulable: o.AcceptUnschedulable}
	o.JoinTimeout = cmp.Or(o.JoinTimeout, ops.DefaultStepOptions().ValidationTimeout)
	m, err := planMigration(ctx, r, o)
	if err != nil {
		return nil, err
	}
	steps := m.steps()
	if m.Steps = lo.Map(steps, func(s step, _ int) string { return s.title }); len(steps) == 0 {
		m.CloudGroups = api.NamesOf(predicates.Filter(m.stored, func(g *kops.InstanceGroup) bool { return g.Spec.Role.HasNode() && !g.IsKarpenterManaged() }))
		return &m.Migration, nil
	}
	if err := progress.From(ctx).Announce(&m.Migration); err != nil {
		return nil, err
	}
	if err := m.check(ctx); err != nil || !o.Yes {
		return &m.Migration, err
	}
	for n, s := range steps {
		progress.Say(ctx, "Step %d of %d: %s.", n+1, len(steps), s.title)
		err := m.take(ctx, s)
		if errors.Is(err, store.ErrChanged) || errors.Is(err, published.ErrChanged) {
			progress.Say(ctx, "Another command has changed the cluster, so the step starts again.")
			err = m.take(ctx, s)
		}
		if err != nil {
			progress.Say(ctx, "The migration stopped at step %d. Run the same command again to carry on.", n+1)
			return nil, err
		}
	}
	return &m.Migration, nil
}

// take runs a step on the specs as they are now. Other commands may have changed them while an earlier step waited.
func (m *Migration) take(ctx context.Context, s step) (err error) {
	if m.update, err = m.update.Reread(ctx); err == nil {
		err = m.checkPauses(ctx)
	}
	if err != nil {
		return err
	}
	f, err := m.openFleet(ctx)
	if err != nil {
		return err
	}
	return s.run(ctx, f)
}

// locked makes a step that writes specs run under the cluster's lock, unless the specs have changed since it read them.
func (m *Migration) locked(run func(context.Context, *live.Fleet) error) func(context.Context, *live.Fleet) error {
	return func(ctx context.Context, f *live.Fleet) error {
		lock, err := published.AcquireLock(ctx, f.Base, f.Cluster)
		if err != nil {
			return err
		}
		defer lock.Release()
		if err := store.Unchanged(ctx, f.Clientset, f.Cluster.Name, m.update.SpecDigest); err != nil {
			return err
		}
		return run(ctx, f)
	}
}

// check forecasts the whole migration and previews its update, so that a refusal comes before the first step.
func (m *Migration) check(ctx context.Context) error {
	if len(m.Groups) == 0 {
		return nil
	}
	f, err := m.openFleet(ctx)
	if err != nil {
		return err
	}
	all := append(predicates.Filter(m.stored, func(g *kops.InstanceGroup) bool { return api.GroupNamed(m.Groups, g.Name) == nil }), m.Groups...)
	rendered, err := m.render(ctx, f.Cluster, all)
	if err != nil {
		return err
	}
	changes := lo.Map(m.Groups, func(g *kops.InstanceGroup, _ int) forecast.GroupChange {
		change := forecast.GroupChange{Name: g.Name, AllNodes: true}
		if old, isGroup := strings.CutPrefix(g.Annotations[api.MigrationAnnotation], api.KindInstanceGroup+"/"); isGroup {
			change = nodes.DeletionOf(ctx, f, old)
		}
		change.Objects = predicates.Filter(rendered.Objects, func(o *unstructured.Unstructured) bool { return published.OwnerOf(o) == g.Name })
		change.Ordinary = lo.Ternary(api.IsKarpenter(g), nil, g)
		return change
	})
	if err := nodes.CheckPods(ctx, f, m.o.Yes, m.o.AcceptUnschedulable, changes...); err != nil || m.o.Yes && len(m.unstored) == 0 && !m.legacy {
		return err
	}
	if m.o.Yes {
		// The update itself is about to announce the same.
		ctx = progress.Printing(ctx, nil, nil)
	}
	return m.apply(ctx, all, stock.TargetDryRun)
}

func (m *Migration) render(ctx context.Context, cluster *kops.Cluster, groups []*kops.InstanceGroup) (*ops.RenderResult, error) {
	r := m.update
	r.Cluster, r.InstanceGroups = cluster, groups
	return update.Render(ctx, r, false)
}

// apply updates the cluster and, of all its groups, those that take over.
func (m *Migration) apply(ctx context.Context, all []*kops.InstanceGroup, target stock.Target) error {
	r := m.update
	r.Target, r.InstanceGroups, r.GroupFilter = target, all, func(g *kops.InstanceGroup) bool { return api.GroupNamed(m.Groups, g.Name) != nil }
	r.AskRunningVersion(ctx)
	result, err := update.Apply(ctx, r)
	// A new group that has been mended may have nodes of its first spec.
	_, err = rollout.Finish(ctx, r, result, err)
	return err
}

func (m *Migration) openFleet(ctx context.Context) (*live.Fleet, error) {
	r := m.update
	return live.Open(ctx, live.Options{Drivers: r.Drivers, Clientset: r.Clientset, Cluster: r.Cluster, Cloud: r.Cloud, API: r.API})
}
