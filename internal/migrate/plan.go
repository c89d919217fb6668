package migrate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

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
	if err := m.checkPauses(ctx); err != nil {
		return nil, err
	}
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
			return fmt.Errorf(`the migration to %s is not finished: run "migrate --yes" to finish it, or "delete instancegroup %s" to give it up`, name, words.Shell(name))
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

// checkPauses refuses a group that is paused or hibernated.
func (m *Migration) checkPauses(ctx context.Context) error {
	base, err := m.update.Clientset.ConfigBaseFor(m.update.Cluster)
	if err != nil {
		return err
	}
	manifest, err := published.ReadPools(ctx, base)
	if err != nil {
		return err
	}
	var findings finding.List
	for _, g := range m.Groups {
		name := g.Name
		if old, isGroup := strings.CutPrefix(g.Annotations[api.MigrationAnnotation], api.KindInstanceGroup+"/"); isGroup {
			name = old
		}
		if h := manifest.Groups[name].Hibernation(); h != nil {
			findings.For(api.KindInstanceGroup, name).Error("", fmt.Sprintf("it was %s, and the migration would start its nodes", h),
				fmt.Sprintf(`Run "wake cluster --instance-group %s --yes" first`, words.Shell(name)))
		}
		if pause := manifest.Groups[name].Pause(); pause != nil {
			findings.For(api.KindInstanceGroup, name).Error("", fmt.Sprintf("it was %s, and the migration would drain its nodes", pause),
				fmt.Sprintf(`Run "resume cluster --instance-group %s --yes" first`, words.Shell(name)))
		}
	}
	return findings.Err()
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
