package ops

import (
	"cmp"
	"fmt"
	"time"

	"github.com/samber/lo"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

// Hibernation says who took a group to no nodes, and when.
type Hibernation struct {
	By string    `json:"by"`
	At time.Time `json:"at"`
}

func (h Hibernation) String() string {
	return fmt.Sprintf("hibernated by %s at %s", cmp.Or(words.Printable(h.By), "an unknown user"), h.At.UTC().Format(time.RFC3339))
}

// HibernateOptions chooses the Karpenter groups to hibernate or wake, which are all if it names none. Without Yes, nothing changes.
type HibernateOptions struct {
	Yes    bool
	Groups []string
}

// Hibernations is the groups that are about to be hibernated or woken.
type Hibernations struct {
	Groups []GroupStatus
	// Waking is false if they are to be hibernated. Static holds how many nodes each keeps while it is awake.
	Waking bool
	Static map[string]int
	// Currency is that of their cost.
	Currency string
}

func (h *Hibernations) String() string {
	rows, saving := [][]string{{"GROUP", "NOW", "AFTERWARDS"}}, 0.0
	for _, g := range h.Groups {
		now, after := words.Count(g.Ready, "node"), "no nodes"
		if g.Hibernation != nil {
			now += ", " + g.Hibernation.String()
		}
		if h.Waking {
			after = lo.Ternary(h.Static[g.Name] > 0, words.Count(h.Static[g.Name], "static node"), "the nodes that its pods need")
		}
		rows, saving = append(rows, []string{g.Name, now, after}), saving+fi.ValueOf(g.HourlyCost)
	}
	text := words.Table(rows) + "\n"
	if h.Waking {
		return text
	}
	text += "The pods get their grace period, but no PodDisruptionBudget or do-not-disrupt is waited for.\nThey stay Pending, unless a group that is awake takes them. The control plane and Karpenter keep running.\n"
	if saving > 0 {
		text += fmt.Sprintf("The nodes that go cost %.3f %s an hour.\n", saving, h.Currency)
	}
	return text + "\n"
}
