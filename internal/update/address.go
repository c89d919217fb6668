package update

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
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
		switch {
		case p.Target != stock.TargetDirect && len(p.stored.Groups) == 0:
			return withoutGroups(current), nil
		case p.Target != stock.TargetDirect:
			return nil, errors.New("the API's load balancer has no private address, so no node could join from the scripts. " +
				"Make the load balancer in an apply of its own, before topology.dns.type becomes None")
		case time.Now().After(deadline):
			return nil, errors.New("the API's load balancer has no private address, so no node could join from the scripts, and they were not published. " +
				"Run the update again once it has one")
		}
		progress.Say(ctx, "Waiting for the API's load balancer to get an address")
		if err := progress.Sleep(ctx, addressPause); err != nil {
			return nil, err
		}
	}
}

// beforeLoadBalancer leaves the groups out of a first run for Terraform, so that its plan does not promise them.
func beforeLoadBalancer(p *Prepared) *Prepared {
	if p.Target != stock.TargetTerraform || !p.publishes() || len(p.stored.Groups) > 0 || !lacksAddress(p, p.addon) {
		return p
	}
	next := *p
	next.addon = withoutGroups(p.addon)
	return &next
}

// withoutGroups returns the addon with Karpenter's controller alone. None of the groups may have been published, or its pools would be pruned.
func withoutGroups(a *rendered) *rendered {
	bare := *a.Addon
	bare.Manifest = &published.Manifest{Controller: a.Manifest.Controller}
	bare.Configs, bare.Scripts, bare.Findings = nil, nil, slices.Clone(a.Findings)
	bare.Findings.For(api.KindCluster, a.input.Cluster.Name).Warning("spec.topology.dns.type",
		"is None and the API's load balancer does not exist yet, so no node could join. This output leaves out the Karpenter groups: "+
			strings.Join(slices.Sorted(maps.Keys(a.Manifest.Groups)), ", "),
		"Run terraform apply, and then the update and terraform apply once more")
	return a.with(&bare)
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
