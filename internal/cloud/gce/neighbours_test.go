package gce

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/api/compute/v1"
	"k8s.io/kops/pkg/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

func listed(resourceType, name string, blocks ...string) *resources.Resource {
	return &resources.Resource{Type: resourceType, ID: name, Name: name, Blocks: blocks}
}

// serviceOf returns the parts of a Service's load balancer as kOps lists them.
func serviceOf(id, safeClusterName string) []*resources.Resource {
	rule, check := listed(typeFirewallRule, "k8s-fw-"+id), listed(typeHTTPHealthCheck, id)
	rule.Obj = &compute.Firewall{TargetTags: []string{safeClusterName + "-k8s-io-role-node"}}
	check.Blocked = []string{typeTargetPool + ":" + id}
	return []*resources.Resource{rule, check, listed(typeForwardingRule, id, typeTargetPool+":"+id), listed(typeTargetPool, id)}
}

func TestSpareNeighbours(t *testing.T) {
	const cluster = "a.b.example.com"
	own := func() []*resources.Resource {
		return []*resources.Resource{
			listed(typeTemplate, "nodes-a-b-example-com-1"),
			listed(typeGroup, "a-nodes-a-b-example-com"),
			listed(typeBackendService, "api-a-b-example-com"),
			listed(typeForwardingRule, "api-main-a-b-example-com", typeBackendService+":api-a-b-example-com"),
			listed(typeAddress, "api-a-b-example-com"),
			listed(typeNetwork, "a-b-example-com"),
			listed("Disk", "pvc-1"),
		}
	}
	for _, tc := range []struct {
		name, neighbour string
		more            []*resources.Resource
		want            []string
	}{
		{name: "an unrelated cluster", neighbour: "other.example.org"},
		{name: "a name that ours ends in", neighbour: "b.example.com"},
		{
			name: "a name that ends in ours", neighbour: "eu.a.b.example.com",
			more: []*resources.Resource{listed(typeAddress, "api-eu-a-b-example-com"), listed(typeRouter, "nat-eu-a-b-example-com")},
			want: []string{"Address:api-eu-a-b-example-com", "Router:nat-eu-a-b-example-com"},
		},
		{
			name: "a name that starts with ours", neighbour: "a.b.example.com.au",
			more: append(serviceOf("ours", "a-b-example-com"), serviceOf("theirs", "a-b-example-com-au")...),
			want: []string{"FirewallRule:k8s-fw-theirs", "ForwardingRule:theirs", "HTTP HealthCheck:theirs", "TargetPool:theirs"},
		},
		{
			name: "the same name once dots are dashes", neighbour: "a-b.example.com",
			want: []string{"Address:api-a-b-example-com", "Disk:pvc-1", "Network:a-b-example-com"},
		},
	} {
		t.Run(tc.name, func(t *testing.T) {
			found := cloud.Listing{}
			for _, r := range append(own(), tc.more...) {
				found.Add(r)
			}
			before := len(found)
			var got []string
			for _, spared := range spareNeighbours(found, cluster, []string{cluster, tc.neighbour}) {
				if got = append(got, spared.Type+":"+spared.Name); spared.Cluster != tc.neighbour {
					t.Errorf("%s is spared for %s", spared.Name, spared.Cluster)
				}
			}
			if diff := cmp.Diff(tc.want, got); diff != "" || len(found) != before-len(got) {
				t.Errorf("%d of %d resources remain to be deleted; spared (-want +got):\n%s", len(found), before, diff)
			}
		})
	}
}
