package migrate

import (
	"context"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/nodes"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
)

// step is one part of a migration. It may be run again, also after it has finished.
type step struct {
	title string
	run   func(ctx context.Context, f *live.Fleet) error
}

// Steps says what Run does. There are none if nothing is to be migrated.
func (m *Migration) Steps() []string {
	var titles []string
	for _, s := range m.steps() {
		titles = append(titles, s.title)
	}
	return titles
}

func (m *Migration) steps() []step {
	var steps []step
	list := func(groups []*kops.InstanceGroup) string { return strings.Join(namesOf(groups), ", ") }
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
		return m.o.Update(ctx, f.Groups(), namesOf(m.Groups), false)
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
		return m.o.Update(ctx, f.Groups(), namesOf(m.Groups), false)
	})
	add(len(adopted) > 0, "Replace the nodes of "+list(adopted)+", each new one first", func(ctx context.Context, f *live.Fleet) error {
		o := nodes.DefaultRollOptions()
		o.Yes, o.Groups, o.ValidationTimeout, o.DrainTimeout, o.ValidateCount = true, namesOf(adopted), m.o.JoinTimeout, m.o.DrainTimeout, 1
		return nodes.Roll(ctx, f, o)
	})
	add(len(adopted) > 0, "Delete the hand-written classes that no pool uses any more", func(ctx context.Context, f *live.Fleet) error {
		return m.removeClasses(ctx, f, adopted)
	})
	add(len(m.Groups) > 0, "Mark the migration as finished", m.unmark)
	return steps
}

// Check runs the update as a dry run.
func (m *Migration) Check(ctx context.Context) error {
	if len(m.Groups) == 0 {
		return nil
	}
	others := predicates.Filter(m.stored, func(g *kops.InstanceGroup) bool { return named(m.Groups, g.Name) == nil })
	return m.o.Update(ctx, append(others, m.Groups...), namesOf(m.Groups), true)
}

// Run carries the migration out.
func (m *Migration) Run(ctx context.Context) error {
	// Whatever the update would refuse is refused before the steps that come ahead of it.
	if len(m.unstored) > 0 || m.legacy {
		if err := m.Check(ctx); err != nil {
			return err
		}
	}
	steps := m.steps()
	for n, s := range steps {
		m.say("Step %d of %d: %s.", n+1, len(steps), s.title)
		// A fleet knows the groups that the store held when it was opened, and steps change them.
		f, err := m.openFleet(ctx)
		if err == nil {
			err = s.run(ctx, f)
		}
		if err != nil {
			m.say("The migration stopped at step %d. Run the same command again to carry on.", n+1)
			return err
		}
	}
	return nil
}

func (m *Migration) storeGroups(ctx context.Context, _ *live.Fleet) error {
	for _, g := range m.unstored {
		write := store.CreateGroup
		if old := named(m.stored, g.Name); old != nil {
			write, g.CreationTimestamp = store.UpdateGroup, old.CreationTimestamp
		}
		if err := write(ctx, m.o.Clientset, m.o.Cluster, g); err != nil {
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

func (m *Migration) drainOptions() nodes.DrainOptions {
	return nodes.DrainOptions{Timeout: m.o.DrainTimeout}
}

func (m *Migration) retireGroup(ctx context.Context, f *live.Fleet, name string) error {
	if old := named(f.Groups(), name); old != nil {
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
	base, err := m.o.Clientset.ConfigBaseFor(m.o.Cluster)
	if err != nil {
		return err
	}
	lease, err := published.Lock(ctx, base, m.o.Cluster)
	if err != nil {
		return err
	}
	defer lease.Release()
	return lease.RemoveGroup(ctx, name)
}

func (m *Migration) unmark(ctx context.Context, _ *live.Fleet) error {
	for _, name := range namesOf(m.Groups) {
		g, err := m.o.Clientset.InstanceGroupsFor(m.o.Cluster).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("reading instance group %q: %w", name, err)
		}
		delete(g.Annotations, api.MigrationAnnotation)
		if err := store.UpdateGroup(ctx, m.o.Clientset, m.o.Cluster, g); err != nil {
			return err
		}
	}
	return nil
}
