package migrate

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// The migration annotation says what a group takes over from: InstanceGroup/<name>, <kind of class>/<name>, or fromLegacy.
const fromLegacy = "Karpenter/v0.x"

// Options say what to migrate, and how to reach the cluster.
type Options struct {
	Clientset simple.Clientset
	Cluster   *kops.Cluster
	Driver    cloud.Driver
	Cloud     fi.Cloud
	REST      *rest.Config

	// Without a manager in the Choice, the cluster's own pools are migrated.
	Choice
	// Pools chooses among the hand-written pools. None means all.
	Pools []string

	// JoinTimeout is how long new nodes may take to join, and DrainTimeout how long one step of a drain may take.
	JoinTimeout, DrainTimeout time.Duration

	Render Renderer
	// Update updates the cluster and, of the groups, the named ones. With dryRun it changes nothing.
	Update   func(ctx context.Context, groups []*kops.InstanceGroup, names []string, dryRun bool) error
	Progress io.Writer
}

// Migration is what is left to do.
type Migration struct {
	// Groups are the groups that take over, those of an earlier run included.
	Groups   []*kops.InstanceGroup
	Findings finding.List

	o        Options
	kube     *kube
	migrator *cloud.Migrator
	// stored are the groups in the state store, and unstored those of Groups that have yet to be written there.
	stored, unstored []*kops.InstanceGroup
	// legacy says that something of Karpenter v0.x is left.
	legacy      bool
	legacyCloud cloud.Legacy
}

// Plan reads the cluster and works out the migration. It changes nothing.
func Plan(ctx context.Context, o Options) (*Migration, error) {
	m := &Migration{o: o}
	var err error
	if m.migrator, err = MigratorOf(o.Driver); err != nil {
		return nil, err
	}
	if m.stored, err = store.Groups(ctx, o.Clientset, o.Cluster); err != nil {
		return nil, err
	}
	if m.kube, err = connect(o.REST, m.migrator.Formats); err != nil {
		return nil, err
	}
	m.Groups = predicates.Filter(m.stored, func(g *kops.InstanceGroup) bool { return g.Annotations[api.MigrationAnnotation] != "" })
	objects, err := m.readObjects(ctx)
	if err != nil {
		return nil, err
	}
	if m.legacy && (o.To != "" || len(o.Pools) > 0) {
		return nil, errors.New(`the cluster has Karpenter v0.x, which must go first and all at once: run "migrate" without choosing groups or pools`)
	}

	request := Request{Cluster: o.Cluster, Groups: m.stored, Drivers: cloud.Registry{o.Driver}, Render: o.Render}
	if o.To == "" {
		request.Objects, err = m.choosePools(objects)
	} else {
		err = m.chooseGroups(ctx, &request)
	}
	if err != nil {
		return nil, err
	}
	if len(request.Objects) > 0 || request.To == kops.InstanceManagerKarpenter {
		if err := Prerequisites(o.Cluster, m.migrator, finding.Error).Err(); err != nil {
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
	base, err := m.o.Clientset.ConfigBaseFor(m.o.Cluster)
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
		err = fmt.Errorf("the cluster has CRDs of Karpenter v0.x, which cannot be migrated on %s", m.o.Driver.ID())
	default:
		m.legacyCloud, err = m.migrator.Legacy(m.o.Cloud, m.o.Cluster.Name)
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
		case named(m.Groups, pool.GetName()) != nil:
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
		names = namesOf(predicates.Filter(m.stored, func(g *kops.InstanceGroup) bool { return g.Spec.Role.HasNode() && !moved(g) }))
	}
	for _, name := range names {
		successor := m.o.SuccessorName(name, m.migrator)
		switch {
		case len(m.from(api.KindInstanceGroup+"/"+name)) > 0:
		case named(m.stored, name) == nil && moved(named(m.stored, successor)):
			m.say("%s is gone, and %s is in its place.", name, successor)
		case named(m.Groups, name) != nil:
			return fmt.Errorf(`the migration to %s is not finished: run "migrate --yes" to finish it, or "delete instancegroup %[1]s" to give it up`, name)
		default:
			request.Choice = Choice{To: m.o.To, Shape: m.o.Shape, NewName: m.o.NewName, Names: append(request.Names, name)}
		}
	}
	if request.To == kops.InstanceManagerKarpenter && request.Shape == "" && m.migrator.Reservations != nil {
		var err error
		request.Reservations, err = m.migrator.Reservations(ctx, m.o.Cloud, m.o.Cluster.Name)
		return err
	}
	if request.To != kops.InstanceManagerCloudGroup && request.Shape != Static {
		return nil
	}
	f, err := m.openFleet(ctx)
	if err != nil {
		return err
	}
	status, err := f.Status(ctx)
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
		switch own := named(m.Groups, pool.GetName()); {
		case own != nil && slices.Contains(m.adopted(), own):
		case own != nil:
			report.Error("metadata.name", "a new group's pool would overwrite it", "Migrate this pool first, and give the group another name with --new-name")
		case named(m.unstored, class) != nil:
			report.Error("spec.template.spec.nodeClassRef.name", "the new group "+class+" would overwrite this class, and so replace the pool's nodes", "Migrate this pool too")
		}
	}
}

// adopted returns the groups that take over a hand-written pool.
func (m *Migration) adopted() []*kops.InstanceGroup {
	return m.from(m.o.Driver.NodeClassKind().Kind)
}

// from returns the groups that take over from something.
func (m *Migration) from(prefix string) []*kops.InstanceGroup {
	return predicates.Filter(m.Groups, func(g *kops.InstanceGroup) bool {
		return g.Annotations[api.MigrationAnnotation] == prefix || strings.HasPrefix(g.Annotations[api.MigrationAnnotation], prefix+"/")
	})
}

// CloudGroups names the groups that could move to Karpenter.
func (m *Migration) CloudGroups() []string {
	return namesOf(predicates.Filter(m.stored, func(g *kops.InstanceGroup) bool { return g.Spec.Role.HasNode() && !g.IsKarpenterManaged() }))
}

func (m *Migration) openFleet(ctx context.Context) (*live.Fleet, error) {
	return live.Open(ctx, live.Options{Drivers: cloud.Registry{m.o.Driver}, Clientset: m.o.Clientset, Cluster: m.o.Cluster, Cloud: m.o.Cloud, REST: m.o.REST, Progress: m.o.Progress})
}

func (m *Migration) say(format string, args ...any) { fmt.Fprintf(m.o.Progress, format+"\n", args...) }

func named(groups []*kops.InstanceGroup, name string) *kops.InstanceGroup {
	for _, g := range groups {
		if g.Name == name {
			return g
		}
	}
	return nil
}

func namesOf(groups []*kops.InstanceGroup) []string {
	names := make([]string, len(groups))
	for i, g := range groups {
		names[i] = g.Name
	}
	return names
}
