package fakegce_test

import (
	"errors"
	"net/http"
	"slices"
	"testing"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"github.com/kops-karpenter/kops-karpenter/tests/lab/fakegce"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

const zone = fakegce.Region + "-a"

// reason returns why a call was refused, or "" if it was not.
func reason[T any](_ T, err error) string {
	if refusal, ok := errors.AsType[*googleapi.Error](err); ok {
		return refusal.Errors[0].Reason
	}
	if err != nil {
		return err.Error()
	}
	return ""
}

// The stories prove little unless the stand-in refuses what Compute refuses.
func TestRefusals(t *testing.T) {
	api := fakegce.Start(t).Service()
	expect := func(what, got, want string) {
		t.Helper()
		if got != want {
			t.Fatalf("%s: refused with %q, want %q", what, got, want)
		}
	}
	network := &compute.Network{Name: "net"}
	vm := &compute.Instance{Name: "vm", NetworkInterfaces: []*compute.NetworkInterface{{Network: "global/networks/net"}}}
	expect("a VM in no network", reason(api.Instances.Insert(fakegce.Project, zone, vm).Do()), "notFound")
	expect("a name with a dot", reason(api.Networks.Insert(fakegce.Project, &compute.Network{Name: "a.b"}).Do()), "invalid")
	expect("a network", reason(api.Networks.Insert(fakegce.Project, network).Do()), "")
	expect("the network again", reason(api.Networks.Insert(fakegce.Project, network).Do()), "alreadyExists")
	expect("a label with a slash", reason(api.Disks.Insert(fakegce.Project, zone, &compute.Disk{Name: "d", Labels: map[string]string{"a/b": ""}}).Do()), "invalid")
	disks := []*compute.AttachedDisk{{InitializeParams: &compute.AttachedDiskInitializeParams{DiskType: "pd-standard"}}}
	expect("a disk that the type does not take", reason(api.Instances.Insert(fakegce.Project, zone, &compute.Instance{Name: "n4", MachineType: "n4-standard-2", Disks: disks}).Do()), "invalid")
	expect("a VM", reason(api.Instances.Insert(fakegce.Project, zone, vm).Do()), "")
	expect("a network in use", reason(api.Networks.Delete(fakegce.Project, "net").Do()), "resourceInUseByAnotherResource")

	operation, err := api.Instances.Delete(fakegce.Project, zone, "vm").Do()
	if err != nil || operation.Status != "RUNNING" {
		t.Fatalf("deleting the VM gave %+v, %v", operation, err)
	}
	expect("the wait", reason(api.ZoneOperations.Wait(fakegce.Project, zone, operation.Name).Do()), "")
	expect("a network that is free", reason(api.Networks.Delete(fakegce.Project, "net").Do()), "")
}

func TestPagesAndFaults(t *testing.T) {
	g := fakegce.Start(t)
	g.SetPageSize(2)
	want := []string{"a", "b", "c", "d", "e"}
	for _, name := range want {
		g.AddInstance(zone, fakegce.KarpenterVM("shop.example.com", "general", name))
	}
	g.AddInstance(zone, &compute.Instance{Name: "unlabelled"})
	list := hooks.Action("instances.aggregatedList")
	g.Fail(list, hooks.Fault{Status: http.StatusTooManyRequests, Code: "rateLimitExceeded", Times: 1})

	call := g.Service().Instances.AggregatedList(fakegce.Project).Filter("labels.karpenter-sh-nodepool:*")
	if got := reason(call.Do()); got != "rateLimitExceeded" {
		t.Errorf("the first call was refused with %q", got)
	}
	var got []string
	err := call.Pages(t.Context(), func(page *compute.InstanceAggregatedList) error {
		for _, vm := range page.Items["zones/"+zone].Instances {
			got = append(got, vm.Name)
		}
		return nil
	})
	if err != nil || !slices.Equal(got, want) || g.Count(list) != 4 {
		t.Errorf("got %q and %v in %d calls, want %q in 4", got, err, g.Count(list), want)
	}
}

func TestFilters(t *testing.T) {
	g := fakegce.Start(t)
	g.AddInstance(zone, fakegce.KarpenterVM("shop.example.com", "general", "web-1"))
	g.AddInstance(zone, fakegce.KarpenterVM("blog.example.com", "general", "web-10"))
	g.AddInstance(zone, &compute.Instance{Name: "plain"})
	for filter, want := range map[string][]string{
		"name eq web-1":                {"web-1"},
		"(name eq web-.*)":             {"web-1", "web-10"},
		"name = web-.":                 nil,
		"name = plain OR name = web-1": {"plain", "web-1"},
		"(labels.karpenter-sh-nodepool:* AND labels.goog-k8s-cluster-name:blog-example-com)": {"web-10"},
	} {
		page, err := g.Direct.Instances.List(fakegce.Project, zone).Filter(filter).Do()
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, vm := range page.Items {
			got = append(got, vm.Name)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s selects %q, want %q", filter, got, want)
		}
	}
}
