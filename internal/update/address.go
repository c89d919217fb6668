package update

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/klog/v2"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
)

// addressPause is the time between two looks at a load balancer that has no address yet.
const addressPause = 3 * time.Second

// awaitAddress renders the addon for the cloud as stage 1 has left it. Without DNS a script must hold the address of the API's
// load balancer, which a new one may be slow to get.
func awaitAddress(ctx context.Context, p *Prepared) (*rendered, error) {
	deadline := time.Now().Add(p.Retries(p.Target).NotReady)
	for current := p.addon; ; {
		var err error
		if current, err = current.refreshed(ctx); err != nil || !p.publishes() || !lacksAddress(p, current) {
			return current, err
		}
		if p.Target != stock.TargetDirect && !hadAddress(p.stored) {
			// Terraform has yet to make the load balancer.
			current.Findings.For(api.KindCluster, p.Cluster.Name).Warning("spec.topology.dns.type",
				"is None and the API's load balancer does not exist yet, so no Karpenter node can join after this apply", "Run the update and terraform apply once more")
			return current, nil
		}
		if p.Target != stock.TargetDirect || time.Now().After(deadline) {
			return nil, errors.New("the API's load balancer has no private address, so no node could join from the scripts, and they were not published. " +
				"Run the update again once it has one")
		}
		klog.Info("Waiting for the API's load balancer to get an address")
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(addressPause):
		}
	}
}

func lacksAddress(p *Prepared, a *rendered) bool {
	if !p.graph.Model.Cluster.UsesLoadBalancerForKopsController() || len(cloud.AddressTasks(p.graph.Tasks)) == 0 {
		return false
	}
	// All scripts hold the same addresses.
	for _, script := range a.Scripts {
		return len(published.ParseBootConfig(string(script)).APIServerIPs) == 0
	}
	return false
}

func hadAddress(stored *published.Manifest) bool {
	return slices.ContainsFunc(stored.SortedGroups(), func(g *published.Group) bool { return len(published.ParseBootConfig(g.Script()).APIServerIPs) > 0 })
}
