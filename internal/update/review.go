package update

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

// review asks the driver what the changes to the groups' classes need or cause elsewhere, and notes which groups are paused.
func review(ctx context.Context, p *Prepared, old *published.Manifest) (cloud.Advice, error) {
	var changes []cloud.ClassChange
	storedCA := sync.OnceValues(func() (string, error) { return caCertificates(ctx, p) })
	for _, group := range p.addon.Manifest.SortedGroups() {
		change := cloud.ClassChange{Group: group.Name, New: group.NodeClass}
		if before := old.Groups[group.Name]; before != nil {
			change.Old = before.NodeClass
			switch was, is := before.Script(), group.Script(); {
			case p.addon.Scripts[group.Name] == nil:
				// The update leaves the group out, and the control plane gets the new certificates all the same.
				certificates, err := storedCA()
				if err != nil {
					return cloud.Advice{}, err
				}
				was = trustedCA(was)
				change.CAChanges = was != "" && certificates != "" && was != certificates
			case was != is:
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

// caCertificates returns the certificates that a script would trust if it were rendered now.
func caCertificates(ctx context.Context, p *Prepared) (string, error) {
	keys, err := p.Clientset.KeyStore(p.graph.Model.Cluster)
	if err != nil {
		return "", fmt.Errorf("opening the key store: %w", err)
	}
	keyset, err := keys.FindKeyset(ctx, fi.CertificateIDCA)
	if err != nil {
		return "", fmt.Errorf("reading the cluster's CA: %w", err)
	}
	certificates, err := cmp.Or(keyset, &fi.Keyset{}).ToCertificateBytes()
	return string(certificates), err
}

// newProfileNotes stands in for a part of review where there is no state store to ask. It names the groups whose instance profile is new to the cluster.
func newProfileNotes(before, after *Prepared) (notes []string) {
	if after.driver.Traits().Fields.Path("iam.profile") == "" {
		return nil
	}
	profileOf := func(ig *kops.InstanceGroup) string { return fi.ValueOf(fi.ValueOf(ig.Spec.IAM).Profile) }
	for _, ig := range api.KarpenterGroups(after.InstanceGroups) {
		if !slices.ContainsFunc(before.InstanceGroups, func(old *kops.InstanceGroup) bool { return old.Spec.Role.HasNode() && profileOf(old) == profileOf(ig) }) {
			notes = append(notes, fmt.Sprintf(`The control plane must roll before the group %s, unless kops-controller admits the role of its instance profile already. `+
				`"reconcile cluster --yes" keeps that order.`, ig.Name))
		}
	}
	return notes
}

func trustedCA(script string) string {
	return fi.ValueOf(published.ParseBootConfig(script).ConfigServer).CACertificates
}
