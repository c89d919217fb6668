package forecast

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/mitchellh/go-wordwrap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/predicates"
	"sigs.k8s.io/karpenter/pkg/utils/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

// Status is a cluster at a glance.
//
//promise:json status
type Status struct {
	Groups []GroupStatus `json:"groups"`
	Total  GroupStatus   `json:"total"`
	// Prices is left out if no group has a cost.
	Prices *Prices `json:"prices,omitempty"`
	// Attention holds what an operator should look into, and Notes why a figure is missing.
	Attention []string `json:"attention"`
	Notes     []string `json:"notes,omitempty"`
}

// Prices says what the costs are in, and where they come from.
type Prices struct {
	Currency string `json:"currency"`
	Source   string `json:"source"`
	Date     string `json:"date"`
}

// GroupStatus is one group's nodes.
type GroupStatus struct {
	Name    string `json:"name,omitempty"`
	Ready   int    `json:"ready"`
	Desired int    `json:"desired"`
	Stale   int    `json:"stale"`
	Paused  bool   `json:"paused"`
	// CPU is in cores, and Memory in GiB.
	CPU        Usage    `json:"cpu"`
	Memory     Usage    `json:"memory"`
	HourlyCost *float64 `json:"hourlyCost,omitempty"`
}

// Usage is how much the pods request of what the nodes have for them.
type Usage struct {
	Requested   float64 `json:"requested"`
	Allocatable float64 `json:"allocatable"`
}

// Inventory is what the state store and the cloud know of a group, and a snapshot does not.
type Inventory struct {
	Name           string
	Desired, Stale int
	// Paused says who paused the group and when, and is empty if nobody has.
	Paused string
}

// StatusOf sums up the groups of an inventory. With others, it adds the pools and nodes that belong to none of them.
func StatusOf(ctx context.Context, s *Snapshot, driver cloud.Forecasts, inventory []Inventory, others bool) (*Status, error) {
	m, err := newModel(s, driver, Change{})
	if err != nil {
		return nil, err
	}
	nodes := map[string][]*node{}
	for _, n := range m.nodes {
		nodes[n.group] = append(nodes[n.group], n)
	}
	for _, name := range slices.Sorted(maps.Keys(nodes)) {
		if others && !slices.ContainsFunc(inventory, func(g Inventory) bool { return g.Name == name }) {
			inventory = append(slices.Clip(inventory), Inventory{Name: name, Desired: len(nodes[name])})
		}
	}

	status := &Status{Groups: []GroupStatus{}, Attention: []string{}}
	if len(m.NodePools) > 0 && !m.karpenterRuns() {
		status.Attention = append(status.Attention, "No pod of Karpenter's controller is ready, so no node is launched or replaced.")
	}
	var all []*node
	for _, g := range inventory {
		row := m.sum(nodes[g.Name])
		row.Name, row.Desired, row.Stale, row.Paused = cmp.Or(g.Name, "(no group)"), g.Desired, g.Stale, g.Paused != ""
		status.Groups, all = append(status.Groups, row), append(all, nodes[g.Name]...)
		status.Attention = append(status.Attention, m.attention(g, row)...)
	}
	status.Total = m.sum(all)
	for _, row := range status.Groups {
		status.Total.Desired, status.Total.Stale = status.Total.Desired+row.Desired, status.Total.Stale+row.Stale
		status.Total.Paused = status.Total.Paused || row.Paused
		if row.HourlyCost != nil {
			status.Prices = &Prices{Currency: s.Catalog.Prices.Currency, Source: s.Catalog.Prices.Source, Date: s.Catalog.Prices.Date}
		}
	}
	if s.Catalog != nil {
		status.Notes = s.Catalog.Prices.Missing
	} else {
		status.Notes = []string{"The cost is left out: " + s.Unread[PartCatalog] + "."}
	}
	pending, err := m.hopeless(karpenterContext(ctx, s))
	for _, p := range pending {
		status.Attention = append(status.Attention, fmt.Sprintf("No group can hold %s: %s.", p.Subject(), p.Reason))
	}
	return status, err
}

func (m *model) sum(nodes []*node) (row GroupStatus) {
	var requested, allocatable corev1.ResourceList
	cost, priced := 0.0, m.Catalog != nil && slices.ContainsFunc(m.Catalog.Types, func(t cloud.InstanceType) bool { return t.OnDemand > 0 || t.Spot != nil })
	for _, n := range nodes {
		if n.isReady() && !n.joining && !n.leaving {
			row.Ready++
		}
		// A claim costs nothing until it has an instance.
		if price, known := m.priceOf(n); !n.joining || n.Spec.ProviderID != "" {
			cost, priced = cost+price, priced && known
		}
		requested, allocatable = resources.MergeInto(requested, resources.RequestsForPods(n.pods...)), resources.MergeInto(allocatable, n.Status.Allocatable)
	}
	gibibytes := func(list corev1.ResourceList) float64 { return float64(list.Memory().Value()*1000>>30) / 1000 }
	row.CPU = Usage{float64(requested.Cpu().MilliValue()) / 1000, float64(allocatable.Cpu().MilliValue()) / 1000}
	if row.Memory = (Usage{gibibytes(requested), gibibytes(allocatable)}); priced {
		row.HourlyCost = new(roundPrice(cost))
	}
	return row
}

func (m *model) attention(g Inventory, row GroupStatus) (lines []string) {
	add := func(format string, args ...any) { lines = append(lines, row.Name+" "+fmt.Sprintf(format, args...)) }
	if row.Ready < row.Desired {
		add(`has %d of its %s ready. "validate cluster" says why.`, row.Ready, count(row.Desired, "node"))
	}
	if row.Stale > 0 {
		add(`has %s. "explain node" says what holds one, and "rolling-update cluster" replaces them.`, count(row.Stale, "stale node"))
	}
	if g.Paused != "" {
		add(`was %s. "resume cluster" ends that.`, g.Paused)
	}
	for _, p := range predicates.Filter(sortedValues(m.pools), func(p *pool) bool { return p.group == g.Name }) {
		if p.notReady {
			add(`launches no nodes, since NodePool %s is not Ready. "validate cluster" says why.`, p.Name)
		}
		running := predicates.Filter(m.nodes, func(n *node) bool { return n.poolName() == p.Name && !n.leaving })
		if limit, limited := p.Spec.Limits[resources.Node]; limited && !p.isStatic() && limit.Value() > 0 && int64(len(running)) >= limit.Value() {
			add("cannot grow, since NodePool %s is at its limit of %s (spec.maxSize).", p.Name, count(int(limit.Value()), "node"))
		}
	}
	return lines
}

const (
	screenWidth = 100
	// nameWidth is what the other columns leave of the screen.
	nameWidth = 28
	// maxAttention is how many of the things that need attention the text names. JSON has them all.
	maxAttention = 10
)

// String is the status for people, at most 100 columns wide.
func (s *Status) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	header := "GROUP\tREADY\tSTALE\tPAUSED\tCPU\tMEMORY"
	if s.Prices != nil {
		header += "\t" + s.Prices.Currency + "/HOUR"
	}
	fmt.Fprintln(table, header)
	for _, row := range append(slices.Clip(s.Groups), s.Total) {
		name, paused := cmp.Or(row.Name, "TOTAL"), "-"
		if len(name) > nameWidth {
			name = name[:nameWidth/2-1] + ".." + name[len(name)-nameWidth/2+1:]
		}
		if row.Paused && row.Name != "" {
			paused = "yes"
		}
		fmt.Fprintf(table, "%s\t%d/%d\t%d\t%s\t%s\t%s", name, row.Ready, row.Desired, row.Stale, paused, row.CPU.describe(""), row.Memory.describe("Gi"))
		if row.HourlyCost != nil {
			fmt.Fprintf(table, "\t%.3f", *row.HourlyCost)
		} else if s.Prices != nil {
			fmt.Fprint(table, "\t?")
		}
		fmt.Fprintln(table)
	}
	table.Flush()

	notes := []string{"CPU and memory are what pods request of what the nodes have for them."}
	if s.Prices != nil {
		notes = append(notes, priceNote(s.Prices.Source, s.Prices.Date))
	}
	fmt.Fprintf(&text, "\n%s\n", wordwrap.WrapString(strings.Join(append(notes, s.Notes...), "\n"), screenWidth))
	if len(s.Attention) == 0 {
		return text.String() + "\nNothing needs attention.\n"
	}
	text.WriteString("\nNeeds attention:\n")
	for _, line := range s.Attention[:min(len(s.Attention), maxAttention)] {
		fmt.Fprintf(&text, "- %s\n", strings.ReplaceAll(wordwrap.WrapString(line, screenWidth-2), "\n", "\n  "))
	}
	if more := len(s.Attention) - maxAttention; more > 0 {
		fmt.Fprintf(&text, "- And %d more, which \"status -o yaml\" lists.\n", more)
	}
	return text.String()
}

func (u Usage) describe(unit string) string {
	if u.Allocatable == 0 {
		return "-"
	}
	whole := fmt.Sprintf("%.0f", u.Allocatable)
	if u.Allocatable < 10 {
		whole = fmt.Sprintf("%.2g", u.Allocatable)
	}
	return fmt.Sprintf("%.0f%% of %s%s", 100*u.Requested/u.Allocatable, whole, unit)
}
