//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

// rollCommand is a rolling update without the pauses that real nodes need.
func rollCommand(flags ...string) []string {
	return append([]string{"rolling-update", "cluster", "--use-kubeconfig", "--yes", "--node-interval=0", "--validate-count=1"}, flags...)
}

type listedInstance struct {
	ID, NodeName, NodeClaim, InstanceGroup, Status, Reason, State, MachineType, CapacityType, Zone, Image string
}

// listInstances returns what "get instances" says of a group.
func listInstances(t *testing.T, l *lab.Lab, group string) []listedInstance {
	t.Helper()
	var all []listedInstance
	if err := json.Unmarshal([]byte(l.Run("get", "instances", "--use-kubeconfig", "-o", "json").OK().Stdout), &all); err != nil {
		t.Fatal(err)
	}
	return slices.DeleteFunc(all, func(i listedInstance) bool { return i.InstanceGroup != group })
}

// runningIDs asks the cloud for a group's instances.
func runningIDs(l *lab.Lab, group string) []string {
	var ids []string
	for _, instance := range l.AWS.Instances("kops.k8s.io/instancegroup=" + group) {
		ids = append(ids, *instance.InstanceId)
	}
	slices.Sort(ids)
	return ids
}

func expectRunning(t *testing.T, l *lab.Lab, group string, want []string) {
	t.Helper()
	l.Wait("the instances of "+group, func() error {
		if got := runningIDs(l, group); !slices.Equal(got, want) {
			return fmt.Errorf("they are %v, want %v", got, want)
		}
		return nil
	})
}

// expectReplaced checks that the group has as many instances as before, all new and booted with the published script.
func expectReplaced(t *testing.T, l *lab.Lab, group string, before []string) {
	t.Helper()
	after, claims := runningIDs(l, group), l.Kube.NodeClaims(group)
	if len(claims) != len(before) || len(after) < len(before) || slices.ContainsFunc(after, func(id string) bool { return slices.Contains(before, id) }) {
		t.Fatalf("%s had %v and has %v, with %d NodeClaims", group, before, after, len(claims))
	}
	// Karpenter can delete a claim of its own in mid-launch, and collects that instance only half a minute later.
	var claimed []string
	for _, claim := range claims {
		claimed = append(claimed, path.Base(claim.Status.ProviderID))
	}
	slices.Sort(claimed)
	expectRunning(t, l, group, claimed)
	script := strings.TrimSpace(l.State("igconfig/node/" + group + "/nodeupscript.sh"))
	for _, id := range after {
		if strings.TrimSpace(l.AWS.UserData(id)) != script {
			t.Errorf("%s did not boot with the published script", id)
		}
	}
}

// rememberPools returns a check that the pools are exactly as they are now, and still owned by channels alone.
func rememberPools(t *testing.T, l *lab.Lab, names ...string) func() {
	read := func() (state []any) {
		for _, name := range names {
			pool := &unstructured.Unstructured{}
			pool.SetAPIVersion("karpenter.sh/v1")
			pool.SetKind("NodePool")
			if err := l.Kube.Client.Get(t.Context(), client.ObjectKey{Name: name}, pool); err != nil {
				t.Fatal(err)
			}
			var owners []string
			for _, entry := range pool.GetManagedFields() {
				if strings.Contains(entry.FieldsV1.String(), `"f:spec"`) {
					owners = append(owners, entry.Manager)
				}
			}
			var ours []string
			for key := range pool.GetAnnotations() {
				if strings.HasPrefix(key, "kops-karpenter/") {
					ours = append(ours, key)
				}
			}
			slices.Sort(ours)
			state = append(state, pool.Object["spec"], ours, owners)
		}
		return state
	}
	before := read()
	return func() {
		t.Helper()
		if diff := cmp.Diff(before, read()); diff != "" {
			t.Fatalf("the pools were left changed (-before +after):\n%s", diff)
		}
	}
}

// expireLease spares a story the wait for the Lease of a run that it has killed or stopped.
func expireLease(t *testing.T, l *lab.Lab, group string) {
	t.Helper()
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: api.LeasePrefix + group}}
	if err := l.Kube.Client.Patch(t.Context(), lease, client.RawPatch(types.MergePatchType, []byte(`{"spec":{"renewTime":"2000-01-01T00:00:00.000000Z"}}`))); err != nil {
		t.Fatal(err)
	}
}
