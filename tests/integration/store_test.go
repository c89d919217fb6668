package integration

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/internal/update"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// The specs here drop a group, whose pool may go only while it is empty.
func TestSpecsAreStoredUnderTheLockAndOnlyIfAccepted(t *testing.T) {
	published := must(cloudup.RenderFiles(t.Context(), example(t, "aws"))).Files[api.ManifestPath]
	for name, c := range map[string]struct {
		// nodesFrom is the plan from which the pool has a node. Stage 1 makes the load balancer, which changes the scripts, so there are two.
		nodesFrom int
		digest    string
		err       string
		steps     []string
	}{
		"accepted":              {nodesFrom: 3, steps: []string{"store"}},
		"refused":               {nodesFrom: 1, err: "--accept-pool-deletion"},
		"refused after stage 1": {nodesFrom: 2, err: "--accept-pool-deletion", steps: []string{"store", "undo"}},
		"overtaken":             {nodesFrom: 3, digest: "of other specs", err: store.ErrChanged.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			w := &storedWorld{world: start(t, example(t, "aws", "general: null"))}
			w.put(api.ManifestPath, string(published))
			request, plans := w.request(stock.TargetDirect), 0
			request.InstanceGroups, request.SpecDigest = w.InstanceGroups, c.digest
			request.Instances = func(context.Context, cloud.Driver, fi.Cloud, string) ([]provider.Instance, error) {
				if plans++; plans < c.nodesFrom {
					return nil, nil
				}
				return []provider.Instance{{NodePool: "general"}}, nil
			}
			var steps []string
			request.Store = func(context.Context) (func(context.Context) error, error) {
				steps = append(steps, "store")
				undo := func(context.Context) error { steps = append(steps, "undo"); return nil }
				for path := range w.files() {
					if strings.HasPrefix(path, api.LocksPath) {
						return undo, nil
					}
				}
				return nil, errors.New("the lock is not held")
			}
			_, err := update.Apply(t.Context(), request)
			if (err == nil) != (c.err == "") || err != nil && !strings.Contains(err.Error(), c.err) || !slices.Equal(steps, c.steps) {
				t.Errorf("got %q and the error %v", steps, err)
			}
			if gone := w.manifest().Groups["general"] == nil; gone != (err == nil) {
				t.Errorf("the pool is gone: %t", gone)
			}
		})
	}
}
