package gce

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// vmsBehind returns the VMs of a.b.example.com in europe-west1, through the real client.
// answer is told how often the same request has come before, and returns a resource or a *googleapi.Error.
func vmsBehind(t *testing.T, answer func(r *http.Request, repeats int) any) provider.Instances {
	var mu sync.Mutex
	seen := map[string]int{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		defer mu.Unlock()
		body := answer(r, seen[r.URL.String()])
		seen[r.URL.String()]++
		if refusal, ok := body.(*googleapi.Error); ok {
			w.WriteHeader(refusal.Code)
			body = map[string]any{"error": refusal}
		}
		if err := json.NewEncoder(w).Encode(body); err != nil {
			t.Error(err)
		}
	}))
	t.Cleanup(server.Close)
	service, err := compute.NewService(t.Context(), option.WithEndpoint(server.URL), option.WithoutAuthentication())
	if err != nil {
		t.Fatal(err)
	}
	instances := NewInstances(service, "p", "europe-west1", "a.b.example.com")
	instances.(*computeInstances).backoff.Duration = 10 * time.Microsecond
	return instances
}

func karpenterVM(name, status, cluster string, metadata ...*compute.MetadataItems) *compute.Instance {
	return &compute.Instance{
		Name: name, Status: status,
		Labels:   map[string]string{vmLabelNodePool: "web", vmLabelNodeClass: "web", "goog-k8s-cluster-name": "a-b-example-com"},
		Metadata: &compute.Metadata{Items: append(metadata, &compute.MetadataItems{Key: vmKeyCluster, Value: &cluster})},
	}
}

func vmPage(next, zone string, vms ...*compute.Instance) *compute.InstanceAggregatedList {
	return &compute.InstanceAggregatedList{NextPageToken: next, Items: map[string]compute.InstancesScopedList{"zones/" + zone: {Instances: vms}}}
}

func TestListVMsFindsOnlyTheClustersOwn(t *testing.T) {
	elsewhere := vmPage("4", "europe-west10-a", karpenterVM("other-region", "RUNNING", "a.b.example.com"))
	elsewhere.Unreachables = []string{"zones/europe-west10-b"}
	pages := map[string]any{
		"": vmPage("2", "europe-west1-b",
			karpenterVM("ours", "RUNNING", "a.b.example.com"),
			karpenterVM("look-alike", "RUNNING", "a-b.example.com"),
			karpenterVM("in-a-mig", "RUNNING", "a.b.example.com", &compute.MetadataItems{Key: vmKeyMIG, Value: new("nodes")})),
		"2": vmPage("3", "europe-west1-c"),
		"3": elsewhere,
		"4": vmPage("", "europe-west1-d", karpenterVM("stopped", "TERMINATED", "a.b.example.com")),
	}
	refusals := []any{
		&googleapi.Error{Code: http.StatusTooManyRequests},
		&googleapi.Error{Code: http.StatusServiceUnavailable},
		&googleapi.Error{Code: http.StatusForbidden, Errors: []googleapi.ErrorItem{{Reason: "rateLimitExceeded"}}},
	}
	vms, err := vmsBehind(t, func(r *http.Request, repeats int) any {
		if repeats < len(refusals) {
			return refusals[repeats]
		}
		return pages[r.FormValue("pageToken")]
	}).List(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, vm := range vms {
		got = append(got, vm.ProviderID+" "+string(vm.State))
	}
	if diff := cmp.Diff([]string{"gce://p/europe-west1-b/ours Running", "gce://p/europe-west1-d/stopped Stopped"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestListVMsIsNeverPartial(t *testing.T) {
	for want, second := range map[string]any{
		"europe-west1-c is unreachable": &compute.InstanceAggregatedList{Unreachables: []string{"zones/europe-west1-c"}},
		"europe-west1-d is unreachable": &compute.InstanceAggregatedList{Items: map[string]compute.InstancesScopedList{
			"zones/europe-west1-d": {Warning: &compute.InstancesScopedListWarning{Code: "UNREACHABLE"}},
		}},
		"429": &googleapi.Error{Code: http.StatusTooManyRequests},
		"403": &googleapi.Error{Code: http.StatusForbidden},
	} {
		vms, err := vmsBehind(t, func(r *http.Request, repeats int) any {
			if want == "403" && repeats > 0 {
				t.Error("a refusal was retried")
			}
			if r.FormValue("pageToken") == "" {
				return vmPage("2", "europe-west1-b", karpenterVM("ours", "RUNNING", "a.b.example.com"))
			}
			return second
		}).List(t.Context())
		if vms != nil || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want only an error with %q, got %v, %v", want, vms, err)
		}
	}
}

func TestDeleteVMsAwaitsEachOperation(t *testing.T) {
	finished := map[string]bool{}
	var vms []provider.Instance
	for _, name := range []string{"slow", "gone", "vanishing", "in-use"} {
		vms = append(vms, provider.Instance{ID: name, Zone: "europe-west1-b"})
	}
	err := vmsBehind(t, func(r *http.Request, repeats int) any {
		name := path.Base(strings.TrimSuffix(r.URL.Path, "/wait"))
		switch {
		case name == "gone":
			return &googleapi.Error{Code: http.StatusNotFound}
		case repeats == 0:
			return &googleapi.Error{Code: http.StatusBadGateway}
		case r.Method == http.MethodDelete || repeats < 3:
			return &compute.Operation{Name: name, Status: "RUNNING"}
		}
		finished[name] = true
		done := &compute.Operation{Name: name, Status: "DONE"}
		if code := map[string]string{"vanishing": "RESOURCE_NOT_FOUND", "in-use": "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE"}[name]; code != "" {
			done.Error = &compute.OperationError{Errors: []*compute.OperationErrorErrors{{Code: code, Message: "no"}}}
		}
		return done
	}).Delete(t.Context(), vms)
	if err == nil || err.Error() != "deleting VM in-use: RESOURCE_IN_USE_BY_ANOTHER_RESOURCE: no" {
		t.Errorf("want an error for the VM in use alone, got %v", err)
	}
	if len(finished) != 3 {
		t.Errorf("only these operations were seen to their end: %v", finished)
	}
}
