package update

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/samber/lo"
	"k8s.io/kops/pkg/predicates"

	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
)

// changedAsleep names the hibernated groups that will wake on other nodes than they had.
func changedAsleep(current planned) []string {
	return predicates.Filter(current.WouldReplace(), func(name string) bool { return current.state.Baseline().Groups[name].Hibernation() != nil })
}

// triedAtWaking names those of them that are to have a canary.
func triedAtWaking(p *Prepared, current planned) []string {
	rollouts := p.addon.input.rollouts()
	return predicates.Filter(changedAsleep(current), func(name string) bool { return p.restored == nil && rollouts[name] == settings.RolloutCanary })
}

// hibernationNotes says what becomes of a change that is published while groups are hibernated.
func hibernationNotes(p *Prepared, current planned) (notes []string) {
	if names := triedAtWaking(p, current); len(names) > 0 {
		notes = append(notes, fmt.Sprintf(`The change to %s is tried by "wake cluster", which goes back if workloads fail on the new nodes.`, strings.Join(names, ", ")))
	}
	before := current.state.Baseline()
	added, _ := lo.Difference(slices.Sorted(maps.Keys(p.addon.Manifest.Groups)), lo.Keys(before.Groups))
	if len(added) > 0 && slices.ContainsFunc(before.SortedGroups(), func(g *published.Group) bool { return g.Hibernation() != nil }) {
		notes = append(notes, fmt.Sprintf(`New groups start awake, so %s may launch nodes. "hibernate cluster" ends that.`, strings.Join(added, ", ")))
	}
	return notes
}
