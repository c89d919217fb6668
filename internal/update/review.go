package update

import (
	"context"

	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
)

// review asks the driver what the changes to the groups' classes need or cause elsewhere, and notes which groups are paused.
func review(ctx context.Context, p *Prepared, old *published.Manifest) (cloud.Advice, error) {
	var changes []cloud.ClassChange
	for _, group := range p.addon.Manifest.SortedGroups() {
		change := cloud.ClassChange{Group: group.Name, New: group.NodeClass}
		if before := old.Groups[group.Name]; before != nil {
			change.Old = before.NodeClass
			if was, is := before.Script(), group.Script(); was != is {
				was, is = trustedCA(was), trustedCA(is)
				change.CAChanges = was != "" && was != is
			}
		}
		changes = append(changes, change)
	}
	advice, err := p.driver.ReviewChanges(ctx, p.graph.Graph, changes)
	advice.Notes = append(advice.Notes, p.addon.Manifest.PauseNotes()...)
	return advice, err
}

func trustedCA(script string) string {
	return fi.ValueOf(published.ParseBootConfig(script).ConfigServer).CACertificates
}
