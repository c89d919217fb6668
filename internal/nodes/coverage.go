package nodes

import (
	"context"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kubectl/pkg/util/podutils"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
)

// coverage says which of a group's workloads have yet to run on a node that is up to date.
type coverage struct {
	// untested holds, by node, the workloads that run well there and have not yet done so on a new node. Jobs are not among them.
	untested map[string]sets.Set[string]
	// jobs are those on old nodes, and broken the nodes on which a pod fails.
	jobs, broken sets.Set[string]
}

// coverageOf reads the group's pods, and notes in tested the workloads that are ready on a node that is up to date.
func coverageOf(ctx context.Context, f *live.Fleet, g *live.Group, tested sets.Set[string]) (*coverage, error) {
	pods, err := f.API.PodsOfAll(ctx, g.Machines)
	old := live.NodeNames(live.Outdated(g.Machines))
	c := &coverage{untested: map[string]sets.Set[string]{}, jobs: sets.New[string](), broken: sets.New[string]()}
	for _, pod := range pods {
		if !old.Has(pod.Spec.NodeName) && podutils.IsPodReady(pod) {
			tested.Insert(live.WorkloadOf(pod))
		}
	}
	for _, pod := range pods {
		node, name := pod.Spec.NodeName, live.WorkloadOf(pod)
		if live.HealthOf(pod, time.Now()).Troubled() || !podutils.IsPodReady(pod) {
			c.broken.Insert(node)
		}
		switch {
		case !old.Has(node) || name == "" || tested.Has(name) || f.Stranded.Has(name):
		case live.IsJob(pod):
			c.jobs.Insert(name)
		case moves(pod) && podutils.IsPodReady(pod):
			c.untested[node] = c.untested[node].Union(sets.New(name))
		}
	}
	return c, err
}

func (c *coverage) of(m *live.Machine) sets.Set[string] { return c.untested[fi.ValueOf(m.Node).Name] }

// names returns all the workloads that are untested, Jobs included.
func (c *coverage) names() []string {
	return sets.List(lo.Reduce(lo.Values(c.untested), func(all, own sets.Set[string], _ int) sets.Set[string] { return all.Union(own) }, c.jobs))
}

// order puts first the machines that test the most workloads that neither the taken one nor those before them do. Of equals the oldest comes first.
func (c *coverage) order(machines []*live.Machine, taken ...*live.Machine) (ordered []*live.Machine) {
	covered := sets.New[string]()
	for _, m := range taken {
		covered = covered.Union(c.of(m))
	}
	gain := func(m *live.Machine) int { return c.of(m).Difference(covered).Len() }
	for len(machines) > 0 {
		best := lo.MaxBy(machines, func(a, b *live.Machine) bool { return gain(a) > gain(b) })
		if gain(best) == 0 {
			break
		}
		ordered, machines, covered = append(ordered, best), lo.Without(machines, best), covered.Union(c.of(best))
	}
	return append(ordered, machines...)
}

// brokenFirst puts first the machines that are not ready, or on which a pod fails.
func (c *coverage) brokenFirst(machines []*live.Machine) []*live.Machine {
	broken, others := lo.FilterReject(machines, func(m *live.Machine, _ int) bool { return !m.Ready() || c.broken.Has(m.Node.Name) })
	return append(broken, others...)
}

// nameUntested says which workloads the run leaves without a pod on a new node.
func (r *roller) nameUntested(ctx context.Context) error {
	return r.Watch(ctx, progress.RetryTimeout, func(g *live.Group) (string, error) {
		c, err := coverageOf(ctx, r.Fleet, g, r.tested)
		if r.untested = c.names(); err == nil && len(r.untested) > 0 {
			r.Say("not tried on a new node: %s", strings.Join(r.untested, ", "))
		}
		return "", err
	})
}
