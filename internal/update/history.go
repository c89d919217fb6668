package update

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kopscodecs"
	"k8s.io/kops/upup/pkg/fi"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
)

// driftDelay is how long channels and Karpenter may take to mark the nodes that a change has put out of date.
const driftDelay = 5 * time.Minute

// keepHistory adds to what stage 2 writes the specs of this update, and the running version of each group whose nodes it replaces.
func keepHistory(ctx context.Context, p *Prepared, current planned) (err error) {
	h := published.History{Manifest: p.addon.Manifest, Sources: map[string]published.Source{}, Replacing: current.WouldReplace(), Now: p.Now()}
	cluster, err := kopscodecs.ToVersionedJSON(p.Cluster)
	for _, ig := range p.InstanceGroups {
		if err == nil && p.addon.Configs[ig.Name] != nil {
			source := published.Source{Cluster: cluster}
			source.InstanceGroup, err = kopscodecs.ToVersionedJSON(ig)
			h.Sources[ig.Name] = source
		}
	}
	if err != nil {
		return fmt.Errorf("keeping the spec for a rollback: %w", err)
	}
	h.RolledOut = func(group string, replaced time.Time) bool {
		// Where the nodes cannot be seen, the version that is known to have run is the safer one to keep.
		return current.live != nil && !slices.ContainsFunc(current.live.Claims, func(claim *karpv1.NodeClaim) bool {
			unmarked := claim.CreationTimestamp.Time.Before(replaced) && h.Now.Sub(replaced) < driftDelay
			return claim.DeletionTimestamp == nil && fi.ValueOf(claim.Spec.NodeClassRef).Name == group &&
				(unmarked || api.ClaimIs(claim, karpv1.ConditionTypeDrifted))
		})
	}
	return current.state.WantHistory(ctx, p.graph.Base, h)
}

// fromOtherRelease returns plan.Input's OtherRelease.
func fromOtherRelease(ctx context.Context, p *Prepared, old *published.Manifest) (map[string][]string, error) {
	groups := lo.Filter(p.InstanceGroups, func(ig *kops.InstanceGroup, _ int) bool {
		before, after := old.Groups[ig.Name], p.addon.Manifest.Groups[ig.Name]
		return p.addon.Configs[ig.Name] != nil && before != nil && after != nil && before.NodeClass != nil && !before.WrittenByStock() &&
			api.RenderingOf(after.NodeClass) == api.Rendering && !slices.Contains([]string{api.Rendering, settings.CompatibilityKops137}, api.RenderingOf(before.NodeClass))
	})
	if len(groups) == 0 || p.addonOnly {
		return nil, nil
	}
	sources, err := published.ReadSources(ctx, p.graph.Base, old)
	if err != nil {
		return nil, err
	}
	edited := map[string][]string{}
	for _, ig := range groups {
		ofGroup, groupErr := changedSince(sources[ig.Name].InstanceGroup, ig)
		ofCluster, clusterErr := changedSince(sources[ig.Name].Cluster, p.Cluster)
		if err := errors.Join(groupErr, clusterErr); err != nil {
			return nil, err
		}
		edited[ig.Name] = slices.Concat(ofGroup, ofCluster)
	}
	return edited, nil
}
