//go:build e2e

package e2e

import (
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"

	"google.golang.org/api/compute/v1"

	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/fakegce"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

// TestGCEDeletion deletes a cluster on GCE in several runs, each of which fails at a later step.
func TestGCEDeletion(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	g := l.StartGCE()
	lifecycleApplyNeighbour(l, l.SpecNamed(lifecycleNeighbour))
	g.AddInstance("us-central1-a", fakegce.KarpenterVM(lifecycleNeighbour, "general", "karpenter-general-neighbour"))
	g.AddInstance("us-central1-a", fakegce.KarpenterVM(gceTwin, "general", "karpenter-general-twin"))
	neighbours, neighbourState := g.Resources(), l.StateKeys()

	// Only a Karpenter group uses the second subnet, so no instance template leads to it.
	spec := l.Spec().Patch("general", "spec: {subnets: [batch]}").Patch(lab.ClusterName, `spec: {subnets: [
    {name: main, region: us-central1, type: Public, cidr: 10.0.16.0/20},
    {name: batch, region: us-central1, type: Public, cidr: 10.0.32.0/20}]}`)
	l.Run("create", "-f", spec.File()).OK()
	l.Run("update", "cluster", "--yes").OK()
	gceLaunchWithDiskAndRoute(t, l)
	all, state := g.Resources(), l.StateKeys()

	g.Reset()
	l.Run("delete", "cluster").OK().
		Says("karpenter-general-running", "karpenter-general-stopped", "batch-shop-example-com", "may belong to the cluster "+lifecycleNeighbour).
		Omits("karpenter-general-twin", "karpenter-general-neighbour")
	lifecycleNoWrites(t, &g.Hooks)

	remove := []string{"delete", "cluster", "--yes", "--interval=1s"}
	denied := hooks.Fault{Status: http.StatusForbidden, Code: "forbidden"}
	heal := g.Fail(func(r hooks.Request) bool { return r.Action == "instances.aggregatedList" && r.Params.Has("pageToken") }, denied)
	l.Run(remove...).Exits(1).Says("listing the Karpenter VMs")
	heal()
	lifecycleSame(t, "the project after a partial listing", all, g.Resources())

	g.Fail(hooks.Action("instanceTemplates.list"), hooks.Fault{Status: http.StatusServiceUnavailable, Code: "backendError", Times: 1})
	g.Fail(hooks.Action("instances.delete"), hooks.Fault{Status: http.StatusTooManyRequests, Code: "rateLimitExceeded", Times: 1})
	heal = g.Fail(hooks.Action("subnetworks.delete", "healthChecks.delete", "httpHealthChecks.delete"), denied)
	l.Run(append(remove, "--count=3")...).Exits(1).Says("Subnet:batch-shop-example-com", "Run the command again")
	heal()
	lifecycleSame(t, "the state store after a failure", state, l.StateKeys())
	for _, name := range g.Resources() {
		if strings.HasPrefix(name, "instance") && !slices.Contains(neighbours, name) {
			t.Errorf("%s is left, so the next run would not have to do without templates", name)
		}
	}

	// The state store fails after the Cluster's own file has gone.
	heal = g.Fail(hooks.Object(http.MethodDelete, "/instancegroup/general"), denied)
	l.Run(remove...).Exits(1).Says("removing the cluster from the state store")
	heal()
	lifecycleSame(t, "the project after the rerun", neighbours, g.Resources())

	l.Run(remove...).OK().Says("No cloud resources to delete")
	lifecycleSame(t, "the state store after the deletion", neighbourState, l.StateKeys())
}

// TestGCEDeletionInSharedNetwork leaves a network and a subnet that the user made, though they have the names that kOps would choose.
func TestGCEDeletionInSharedNetwork(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	g := l.StartGCE()
	network := &compute.Network{Name: "shop-example-com"}
	subnet := &compute.Subnetwork{Name: "main-shop-example-com", Network: "global/networks/" + network.Name, IpCidrRange: "10.0.16.0/20", StackType: "IPV4_ONLY"}
	_, networkErr := g.Direct.Networks.Insert(fakegce.Project, network).Context(t.Context()).Do()
	_, subnetErr := g.Direct.Subnetworks.Insert(fakegce.Project, fakegce.Region, subnet).Context(t.Context()).Do()
	if err := errors.Join(networkErr, subnetErr); err != nil {
		t.Fatal(err)
	}
	before := g.Resources()

	l.Run("create", "-f", l.Spec().Patch(lab.ClusterName, `spec: {networkID: shop-example-com, subnets: [
    {name: main, id: main-shop-example-com, region: us-central1, type: Public, cidr: 10.0.16.0/20}]}`).File()).OK()
	l.Run("update", "cluster", "--yes").OK()
	// Nothing would stop the deletion from succeeding over a VM that it overlooked here.
	g.AddInstance("us-central1-c", fakegce.KarpenterVM(lab.ClusterName, "general", "karpenter-general-1"))
	l.Run("delete", "cluster", "--yes", "--interval=1s").OK()
	lifecycleSame(t, "the project after the deletion", before, g.Resources())
}

// gceLaunchWithDiskAndRoute adds a running and a stopped VM, and a persistent volume and a pod route, as a live cluster would.
func gceLaunchWithDiskAndRoute(t *testing.T, l *lab.Lab) {
	const zone = "us-central1-b"
	disk := &compute.Disk{Name: "pvc-1", Labels: map[string]string{"k8s-io-cluster-name": "shop-example-com"}}
	if _, err := l.GCE.Direct.Disks.Insert(fakegce.Project, zone, disk).Context(t.Context()).Do(); err != nil {
		t.Fatal(err)
	}
	for name, status := range map[string]string{"running": "RUNNING", "stopped": "TERMINATED"} {
		vm := fakegce.KarpenterVM(lab.ClusterName, "general", "karpenter-general-"+name)
		vm.Status = status
		vm.NetworkInterfaces = []*compute.NetworkInterface{{Subnetwork: "regions/us-central1/subnetworks/batch-shop-example-com"}}
		if status == "RUNNING" {
			vm.Disks = []*compute.AttachedDisk{{Source: "zones/" + zone + "/disks/" + disk.Name}}
		}
		if _, err := l.GCE.Direct.Instances.Insert(fakegce.Project, zone, vm).Context(t.Context()).Do(); err != nil {
			t.Fatal(err)
		}
	}
	route := &compute.Route{
		Name: "shop-example-com-51a343e2-0000-4e73-b933-18a6ea44c3e4", Network: "global/networks/shop-example-com",
		NextHopInstance: "https://www.googleapis.com/compute/v1/projects/" + fakegce.Project + "/zones/" + zone + "/instances/karpenter-general-running",
	}
	if _, err := l.GCE.Direct.Routes.Insert(fakegce.Project, route).Context(t.Context()).Do(); err != nil {
		t.Fatal(err)
	}
}
