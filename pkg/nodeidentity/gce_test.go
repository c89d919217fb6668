package nodeidentity_test

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	compute "google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/kops-karpenter/kops-karpenter/pkg/nodeidentity"
)

const (
	cluster  = "a.b.example.com"
	groupKey = "kops-k8s-io-instance-group-name"
	zonePath = "/compute/v1/projects/prod/zones/z"
)

func vm(status string, pairs ...string) *compute.Instance {
	instance := &compute.Instance{Id: 1, Name: "vm", Status: status, Tags: &compute.Tags{Items: []string{"a-b-example-com-k8s-io-role-control-plane"}}}
	if len(pairs) > 0 {
		instance.Metadata = &compute.Metadata{}
	}
	for i := 0; i < len(pairs); i += 2 {
		instance.Metadata.Items = append(instance.Metadata.Items, &compute.MetadataItems{Key: pairs[i], Value: &pairs[i+1]})
	}
	return instance
}

// newIdentifier returns the default identifier over a Compute API that holds the VM, and a MIG whose one member has the ID 7.
func newIdentifier(t *testing.T, instance *compute.Instance) nodeidentity.Identifier {
	t.Helper()
	resources := map[string]any{
		"/token":                                json.RawMessage(`{"access_token": "token", "token_type": "Bearer", "expires_in": 3600}`),
		zonePath + "/instances/vm":              instance,
		zonePath + "/instanceGroupManagers/mig": compute.InstanceGroupManager{Name: "mig", Zone: "zones/z"},
		zonePath + "/instanceGroupManagers/mig/listManagedInstances": compute.InstanceGroupManagersListManagedInstancesResponse{
			ManagedInstances: []*compute.ManagedInstance{{Id: 7, Version: &compute.ManagedInstanceVersion{InstanceTemplate: "template"}}},
		},
		"/compute/v1/projects/prod/global/instanceTemplates/template": compute.InstanceTemplate{
			Properties: &compute.InstanceProperties{Metadata: vm("", groupKey, "control-plane").Metadata},
		},
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		resource, found := resources[r.URL.Path]
		if !found {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		if err := json.NewEncoder(w).Encode(resource); err != nil {
			t.Error(err)
		}
	}))
	t.Cleanup(server.Close)

	// kOps's identifier takes no options, but Google's clients start from the default transport.
	dial := func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("tcp", server.Listener.Addr().String())
	}
	original := http.DefaultTransport
	http.DefaultTransport = &http.Transport{DialContext: dial, DialTLSContext: dial}
	t.Cleanup(func() { http.DefaultTransport = original })

	credentials := filepath.Join(t.TempDir(), "credentials.json")
	user := `{"type": "authorized_user", "client_id": "id", "client_secret": "secret", "refresh_token": "token", "token_uri": "` + server.URL + `/token"}`
	if err := os.WriteFile(credentials, []byte(user), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", credentials)
	t.Setenv("GCE_METADATA_HOST", server.Listener.Addr().String())
	t.Setenv("GCP_PROJECT", "prod")

	identifier, err := nodeidentity.NewGCE(t.Context(), nodeidentity.GCEOptions{
		Project: "prod", ClusterName: cluster, IsGroup: func(name string) bool { return name == "nodes" },
	})
	if err != nil {
		t.Fatal(err)
	}
	return identifier
}

func TestIdentifyNode(t *testing.T) {
	const id = "gce://prod/z/vm"
	ours := vm("RUNNING", "cluster-name", cluster, groupKey, "nodes")
	member := vm("RUNNING", "cluster-name", cluster, groupKey, "nodes", "created-by", "zones/z/instanceGroupManagers/mig")
	pretender := *member
	member.Id = 7

	for _, test := range []struct {
		name, providerID string
		vm               *compute.Instance
		labels           map[string]string
		// refusal is part of an ErrRefused, and failure of any other error.
		refusal, failure string
	}{
		{
			name: "a Karpenter VM is a Node whatever its tags claim", providerID: id, vm: ours,
			labels: map[string]string{"node-role.kubernetes.io/node": "", "kops.k8s.io/instancegroup": "nodes"},
		},
		{
			name: "a MIG member is what its template says", providerID: id, vm: member,
			labels: map[string]string{"node-role.kubernetes.io/control-plane": "", "kops.k8s.io/instancegroup": "control-plane"},
		},
		{name: "created-by without membership", providerID: id, vm: &pretender, failure: "not managed by mig"},
		{name: "another project", providerID: "gce://test/z/vm", vm: ours, refusal: `project "test"`},
		{name: "another cluster", providerID: id, vm: vm("RUNNING", "cluster-name", "other.example.com", groupKey, "nodes"), refusal: `"other.example.com"`},
		{name: "a name with the same label value", providerID: id, vm: vm("RUNNING", "cluster-name", "a-b.example.com", groupKey, "nodes"), refusal: `"a-b.example.com"`},
		{name: "a name in another case", providerID: id, vm: vm("RUNNING", "cluster-name", "A.b.example.com", groupKey, "nodes"), refusal: `"A.b.example.com"`},
		{name: "a longer name", providerID: id, vm: vm("RUNNING", "cluster-name", cluster+" ", groupKey, "nodes"), refusal: "cluster-name"},
		{name: "an unknown group", providerID: id, vm: vm("RUNNING", "cluster-name", cluster, groupKey, "control-plane"), refusal: `group "control-plane"`},
		{name: "no metadata", providerID: id, vm: vm("RUNNING"), refusal: "cluster-name"},
		{name: "no cluster metadata", providerID: id, vm: vm("RUNNING", groupKey, "nodes"), refusal: "cluster-name"},
		{name: "no group metadata", providerID: id, vm: vm("RUNNING", "cluster-name", cluster), refusal: "no " + groupKey},
		{name: "a stopped VM", providerID: id, vm: vm("TERMINATED", "cluster-name", cluster, groupKey, "nodes"), refusal: "TERMINATED"},
		{name: "a deleted VM", providerID: "gce://prod/z/gone", vm: ours, failure: "404"},
		{name: "no provider ID", vm: ours, refusal: "provider ID"},
		{name: "another cloud", providerID: "aws:///z/i-1", vm: ours, refusal: "provider ID"},
		{name: "no zone", providerID: "gce://prod//vm", vm: ours, refusal: "provider ID"},
	} {
		t.Run(test.name, func(t *testing.T) {
			info, err := newIdentifier(t, test.vm).IdentifyNode(t.Context(), &corev1.Node{Spec: corev1.NodeSpec{ProviderID: test.providerID}})
			if want := test.refusal + test.failure; want != "" {
				if err == nil || !strings.Contains(err.Error(), want) || errors.Is(err, nodeidentity.ErrRefused) != (test.refusal != "") {
					t.Fatalf("got %v, %v; want the refusal %q or the failure %q", info, err, test.refusal, test.failure)
				}
				return
			}
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(test.labels, info.Labels); diff != "" {
				t.Errorf("labels (-want +got):\n%s", diff)
			}
		})
	}
}

func TestNewGCENeedsAClusterName(t *testing.T) {
	// An empty name would match every VM that has no metadata.
	_, err := nodeidentity.NewGCE(t.Context(), nodeidentity.GCEOptions{Project: "prod", IsGroup: func(string) bool { return true }})
	if err == nil || !strings.Contains(err.Error(), "ClusterName") {
		t.Fatalf("got %v", err)
	}
}
