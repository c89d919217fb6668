package teardown

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/api/compute/v1"
	"k8s.io/kops/pkg/resources"
)

func gceResource(resourceType, name string, blocks ...string) *resources.Resource {
	return &resources.Resource{Type: resourceType, ID: name, Name: name, Blocks: blocks}
}

// serviceOf returns the parts of a Service's load balancer as kOps lists them.
func serviceOf(id, safeClusterName string) []*resources.Resource {
	rule, check := gceResource(gceFirewallRule, "k8s-fw-"+id), gceResource(gceHTTPHealthCheck, id)
	rule.Obj = &compute.Firewall{TargetTags: []string{safeClusterName + "-k8s-io-role-node"}}
	check.Blocked = []string{gceTargetPool + ":" + id}
	return []*resources.Resource{rule, check, gceResource(gceForwardingRule, id, gceTargetPool+":"+id), gceResource(gceTargetPool, id)}
}

func TestSpareNeighbours(t *testing.T) {
	const cluster = "a.b.example.com"
	own := func() []*resources.Resource {
		return []*resources.Resource{
			gceResource(gceTemplate, "nodes-a-b-example-com-1"),
			gceResource(gceGroup, "a-nodes-a-b-example-com"),
			gceResource(gceBackendService, "api-a-b-example-com"),
			gceResource(gceForwardingRule, "api-main-a-b-example-com", gceBackendService+":api-a-b-example-com"),
			gceResource(gceAddress, "api-a-b-example-com"),
			gceResource(gceNetwork, "a-b-example-com"),
			gceResource("Disk", "pvc-1"),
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
			more: []*resources.Resource{gceResource(gceAddress, "api-eu-a-b-example-com"), gceResource(gceRouter, "nat-eu-a-b-example-com")},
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
			found := listingOf(append(own(), tc.more...)...)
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

func TestSpareKeyPairs(t *testing.T) {
	found := listing{}
	for _, name := range []string{"kubernetes.my-shop.k8s", "kubernetes.my-shop.k8s-c4:a6:ed", "kubernetes.my-shop.k8s-2-c4:a6:ed"} {
		found.add(&resources.Resource{Type: "keypair", ID: name, Name: name})
	}
	want := []Spared{{Type: "keypair", Name: "kubernetes.my-shop.k8s-2-c4:a6:ed", Cluster: "my-shop.k8s-2"}}
	if diff := cmp.Diff(want, spareKeyPairs(found, "my-shop.k8s")); diff != "" || len(found) != 2 {
		t.Errorf("%d keys remain to be deleted; spared (-want +got):\n%s", len(found), diff)
	}
}
