package forecast

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/predicates"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// Inventory is what the state store and the cloud know of a group, and a snapshot does not.
type Inventory struct {
	Name           string
	Desired, Stale int
	// Paused says who paused the group and when, and is empty if nobody has.
	Paused string
}

// StatusOf sums up the groups of an inventory. With others, it adds the pools and nodes that belong to none of them.
func StatusOf(ctx context.Context, s *Snapshot, driver cloud.Forecasts, inventory []Inventory, others bool) (*ops.Status, error) {
	m, err := newModel(s, driver, Change{})
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(m.groups)) {
		if others && !slices.ContainsFunc(inventory, func(g Inventory) bool { return g.Name == name }) {
			inventory = append(slices.Clip(inventory), Inventory{Name: name, Desired: len(m.groups[name])})
		}
	}

	status := &ops.Status{Groups: []ops.GroupStatus{}, Attention: []string{}}
	var all []*node
	ready, _ := m.simulate(cautious)
	ready.pick = first
	ready.place(m.buffered)
	for _, g := range inventory {
		row := m.sum(m.groups[g.Name])
		row.Name, row.Desired, row.Stale, row.Paused = cmp.Or(g.Name, "(no group)"), g.Desired, g.Stale, g.Paused != ""
		row.Headroom = ready.headroomOf(g.Name)
		row.Hibernation = published.HibernationOf(predicates.Filter(m.poolsByWeight, func(p *pool) bool { return p.group == g.Name })...)
		status.Groups, all = append(status.Groups, row), append(all, m.groups[g.Name]...)
		status.Attention = append(status.Attention, m.attention(g, row)...)
	}
	status.Total = m.sum(all)
	for _, row := range status.Groups {
		status.Total.Desired, status.Total.Stale = status.Total.Desired+row.Desired, status.Total.Stale+row.Stale
		status.Total.Paused = status.Total.Paused || row.Paused
		if row.HourlyCost != nil {
			status.Prices = &ops.Prices{Currency: s.Catalog.Prices.Currency, Source: s.Catalog.Prices.Source, Date: s.Catalog.Prices.Date}
		}
	}
	if s.Catalog != nil {
		status.Notes = s.Catalog.Prices.Missing
	} else {
		status.Notes = []string{"The cost is left out: " + s.Unread[PartCatalog] + "."}
	}
	for _, reason := range s.unread(PartBuffers) {
		status.Notes = append(slices.Clip(status.Notes), "Headroom is left out: "+reason+".")
	}
	pending, err := m.hopeless(karpenterContext(ctx, s))
	for _, p := range pending {
		status.Attention = append(status.Attention, fmt.Sprintf("No group can hold %s: %s.", p.Subject(), p.Reason))
	}
	return status, err
}

func (m *model) sum(nodes []*node) (row ops.GroupStatus) {
	var requested, allocatable corev1.ResourceList
	cost, priced := 0.0, m.Catalog != nil && slices.ContainsFunc(m.Catalog.Types, func(t cloud.InstanceType) bool { return t.OnDemand > 0 || t.Spot != nil })
	for _, n := range nodes {
		if live.NodeReady(n.Node) && !n.joining && !n.leaving {
			row.Ready++
		}
		// A claim costs nothing until it has an instance.
		if price, known := m.priceOf(n); !n.joining || n.Spec.ProviderID != "" {
			cost, priced = cost+price, priced && known
		}
		requested, allocatable = resources.MergeInto(requested, resources.RequestsForPods(objectsOf(n.pods)...)), resources.MergeInto(allocatable, n.Status.Allocatable)
	}
	gibibytes := func(list corev1.ResourceList) float64 { return float64(list.Memory().Value()*1000>>30) / 1000 }
	row.CPU = ops.Usage{Requested: float64(requested.Cpu().MilliValue()) / 1000, Allocatable: float64(allocatable.Cpu().MilliValue()) / 1000}
	if row.Memory = (ops.Usage{Requested: gibibytes(requested), Allocatable: gibibytes(allocatable)}); priced {
		row.HourlyCost = new(roundPrice(cost))
	}
	return row
}

// attention leaves out what a validation finds.
func (m *model) attention(g Inventory, row ops.GroupStatus) (lines []string) {
	add := func(format string, args ...any) { lines = append(lines, row.Name+" "+fmt.Sprintf(format, args...)) }
	if g.Paused != "" {
		add(`was %s. "resume cluster" ends that.`, g.Paused)
	}
	if row.Hibernation != nil && row.Ready > 0 {
		add(`is hibernated, but still has %s. Run "hibernate cluster --yes" again.`, words.Count(row.Ready, "node"))
	}
	for _, p := range predicates.Filter(sortedValues(m.pools), func(p *pool) bool { return p.group == g.Name }) {
		running := predicates.Filter(m.nodes, func(n *node) bool { return n.poolName() == p.Name && !n.leaving })
		if limit, limited := p.Spec.Limits[resources.Node]; limited && !p.isStatic() && limit.Value() > 0 && int64(len(running)) >= limit.Value() {
			add("cannot grow, since NodePool %s is at its limit of %s (spec.maxSize).", p.Name, words.Count(int(limit.Value()), "node"))
		}
	}
	return lines
}
