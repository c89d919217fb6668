package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/forecast"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/nodes"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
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

	add(len(m.unstored) > 0, "Store the groups "+list(m.unstored), m.storeGroups)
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
	add(len(m.Groups) > 0, "Mark the migration as finished", m.unmark)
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
		return fmt.Errorf(`the nodes of %s do not join, so the old ones are left as they are. Mend it with "edit instancegroup %[1]s": %w`, name, err)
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
		// A fleet knows the groups that the store held when it was opened, and steps change them.
		f, err := m.openFleet(ctx)
		if err == nil {
			err = s.run(ctx, f)
		}
		if err != nil {
			progress.Say(ctx, "The migration stopped at step %d. Run the same command again to carry on.", n+1)
			return nil, err
		}
	}
	return &m.Migration, nil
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
	_, err := update.Apply(ctx, r)
	return err
}

func (m *Migration) openFleet(ctx context.Context) (*live.Fleet, error) {
	r := m.update
	return live.Open(ctx, live.Options{Drivers: r.Drivers, Clientset: r.Clientset, Cluster: r.Cluster, Cloud: r.Cloud, API: r.API})
}

// The migration annotation says what a group takes over from: InstanceGroup/<name>, <kind of class>/<name>, or fromLegacy.
const fromLegacy = "Karpenter/v0.x"

// Migration is what is left to do.
type Migration struct {
	ops.Migration

	o ops.MigrateOptions
	// update has the cluster and the ways to it.
	update   update.Request
	driver   cloud.Driver
	kube     *kube
	migrator *cloud.Migrator
	// stored are the groups in the state store, and unstored those of Groups that have yet to be written there.
	stored, unstored []*kops.InstanceGroup
	// legacy says that something of Karpenter v0.x is left.
	legacy      bool
	legacyCloud cloud.Legacy
}

// planMigration reads the cluster and works out the migration. It changes nothing.
func planMigration(ctx context.Context, r update.Request, o ops.MigrateOptions) (_ *Migration, err error) {
	m := &Migration{o: o, update: r}
	if m.driver, err = r.Drivers.For(r.Cluster); err != nil {
		return nil, err
	}
	if m.migrator, err = MigratorOf(m.driver); err != nil {
		return nil, err
	}
	if m.stored, err = store.Groups(ctx, r.Clientset, r.Cluster); err != nil {
		return nil, err
	}
	m.kube = newKube(r.API, m.migrator.Formats)
	m.Groups = predicates.Filter(m.stored, func(g *kops.InstanceGroup) bool { return g.Annotations[api.MigrationAnnotation] != "" })
	objects, err := m.readObjects(ctx)
	if err != nil {
		return nil, err
	}
	if m.legacy && (o.To != "" || len(o.Pools) > 0) {
		return nil, errors.New(`the cluster has Karpenter v0.x, which must go first and all at once: run "migrate" without choosing groups or pools`)
	}

	request := Request{Cluster: r.Cluster, Groups: m.stored, Drivers: cloud.Registry{m.driver}, Render: m.render}
	if o.To == "" {
		request.Objects, err = m.choosePools(objects)
	} else {
		err = m.chooseGroups(ctx, &request)
	}
	if err != nil {
		return nil, err
	}
	if len(request.Objects) > 0 || request.To == kops.InstanceManagerKarpenter {
		if err := Prerequisites(r.Cluster, m.migrator, finding.Error).Err(); err != nil {
			return nil, err
		}
	}
	moves, findings, err := Convert(ctx, request)
	if err != nil {
		return nil, err
	}
	m.Findings = append(m.Findings, findings...)
	for _, move := range moves {
		m.begin(move)
	}
	m.checkBystanders(objects)
	if err := m.Findings.Err(); err != nil {
		return nil, err
	}
	return m, nil
}

// readObjects returns the cluster's pools and classes, and finds out whether anything of v0.x is left.
func (m *Migration) readObjects(ctx context.Context) ([]*unstructured.Unstructured, error) {
	objects, legacy, err := m.kube.karpenterObjects(ctx)
	if err != nil {
		return nil, err
	}
	base, err := m.update.Clientset.ConfigBaseFor(m.update.Cluster)
	if err != nil {
		return nil, err
	}
	manifest, err := published.ReadManifest(ctx, base)
	if err != nil {
		return nil, err
	}
	// Where v0.x was uninstalled by hand, only the published addon still says how its groups behaved.
	for _, old := range draft.SelectPools(manifest.Controller, draft.IsPool) {
		legacy = true
		if !slices.ContainsFunc(objects, func(o *unstructured.Unstructured) bool {
			return o.GetKind() == old.GetKind() && o.GetName() == old.GetName()
		}) {
			objects = append(objects, old)
		}
	}
	m.legacy = legacy || len(m.from(fromLegacy)) > 0
	switch {
	case !m.legacy:
	case m.migrator.Legacy == nil:
		err = fmt.Errorf("the cluster has CRDs of Karpenter v0.x, which cannot be migrated on %s", m.driver.ID())
	default:
		m.legacyCloud, err = m.migrator.Legacy(m.update.Cloud, m.update.Cluster.Name)
	}
	return objects, err
}

// choosePools returns the pools that no group has taken over, with their classes.
func (m *Migration) choosePools(objects []*unstructured.Unstructured) ([]*unstructured.Unstructured, error) {
	if len(m.o.Pools) > 0 {
		var err error
		if objects, err = draft.NamedPools(objects, m.o.Pools); err != nil {
			return nil, err
		}
	}
	return draft.SelectPools(objects, func(pool *unstructured.Unstructured) bool {
		switch {
		case api.GroupNamed(m.Groups, pool.GetName()) != nil:
			return false
		case pool.GetAPIVersion() != draft.V1:
			return true
		}
		return !m.legacy && !inAddon(pool)
	}), nil
}

func inAddon(o *unstructured.Unstructured) bool {
	return o.GetLabels()["addon.kops.k8s.io/name"] == api.AddonName
}

// chooseGroups asks for the groups whose move has not begun.
func (m *Migration) chooseGroups(ctx context.Context, request *Request) error {
	moved := func(g *kops.InstanceGroup) bool {
		return g != nil && g.IsKarpenterManaged() == (m.o.To == kops.InstanceManagerKarpenter)
	}
	names := m.o.Names
	if len(names) == 0 {
		names = api.NamesOf(predicates.Filter(m.stored, func(g *kops.InstanceGroup) bool { return g.Spec.Role.HasNode() && !moved(g) }))
	}
	for _, name := range names {
		successor := successorName(m.o.Choice, name, m.migrator)
		switch {
		case len(m.from(api.KindInstanceGroup+"/"+name)) > 0:
		case api.GroupNamed(m.stored, name) == nil && moved(api.GroupNamed(m.stored, successor)):
			progress.Say(ctx, "%s is gone, and %s is in its place.", name, successor)
		case api.GroupNamed(m.Groups, name) != nil:
			return fmt.Errorf(`the migration to %s is not finished: run "migrate --yes" to finish it, or "delete instancegroup %[1]s" to give it up`, name)
		default:
			request.Choice = ops.Choice{To: m.o.To, Shape: m.o.Shape, NewName: m.o.NewName, Names: append(request.Names, name)}
		}
	}
	if request.To == kops.InstanceManagerKarpenter && request.Shape == "" && m.migrator.Reservations != nil {
		var err error
		request.Reservations, err = m.migrator.Reservations(ctx, m.update.Cloud, m.update.Cluster.Name)
		return err
	}
	if request.To != kops.InstanceManagerCloudGroup && request.Shape != ops.Static {
		return nil
	}
	f, err := m.openFleet(ctx)
	if err != nil {
		return err
	}
	status, err := f.Inventory(ctx)
	if err != nil {
		return err
	}
	request.Nodes = map[string]int{}
	for name, group := range status.Groups {
		request.Nodes[name] = len(group.Machines)
	}
	return nil
}

// begin marks a new group with what it takes over from.
func (m *Migration) begin(move Move) {
	from := fromLegacy
	switch {
	case move.Old != nil:
		from = api.KindInstanceGroup + "/" + move.Old.Name
	case !move.Pair.Legacy():
		from = move.Pair.Class.GetKind() + "/" + move.Pair.Class.GetName()
	}
	metav1.SetMetaDataAnnotation(&move.Group.ObjectMeta, api.MigrationAnnotation, from)
	m.Groups, m.unstored = append(m.Groups, move.Group), append(m.unstored, move.Group)
}

// checkBystanders refuses to overwrite a hand-written pool that is not being migrated, or its class.
func (m *Migration) checkBystanders(objects []*unstructured.Unstructured) {
	for _, pool := range objects {
		if !draft.IsPool(pool) || pool.GetAPIVersion() != draft.V1 || inAddon(pool) {
			continue
		}
		report := m.Findings.For(pool.GetKind(), pool.GetName())
		class := fieldpath.Text(pool.Object, "spec.template.spec.nodeClassRef.name")
		switch own := api.GroupNamed(m.Groups, pool.GetName()); {
		case own != nil && slices.Contains(m.adopted(), own):
		case own != nil:
			report.Error("metadata.name", "a new group's pool would overwrite it", "Migrate this pool first, and give the group another name with --new-name")
		case api.GroupNamed(m.unstored, class) != nil:
			report.Error("spec.template.spec.nodeClassRef.name", "the new group "+class+" would overwrite this class, and so replace the pool's nodes", "Migrate this pool too")
		}
	}
}

// adopted returns the groups that take over a hand-written pool.
func (m *Migration) adopted() []*kops.InstanceGroup {
	return m.from(m.driver.NodeClassKind().Kind)
}

// from returns the groups that take over from something.
func (m *Migration) from(prefix string) []*kops.InstanceGroup {
	return predicates.Filter(m.Groups, func(g *kops.InstanceGroup) bool {
		return g.Annotations[api.MigrationAnnotation] == prefix || strings.HasPrefix(g.Annotations[api.MigrationAnnotation], prefix+"/")
	})
}
