//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"testing"

	compute "google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/fakegce"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

const controllerZone = "us-central1-a"

// controllerOnGCE publishes the spec, and applies the addon to an API server with no other controller and no kubelet.
func controllerOnGCE(t testing.TB, l *lab.Lab, spec *lab.Spec) *controllerRig {
	l.Run("create", "-f", spec.Patch(lab.ClusterName, controllerSettings).File()).OK()
	l.Run("update", "cluster", "--yes").OK()
	l.StartAPIServer()
	l.ApplyChannel()
	return newControllerRig(t, l)
}

func controllerNode(project, name string, labels map[string]string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels},
		Spec:       corev1.NodeSpec{ProviderID: "gce://" + path.Join(project, controllerZone, name)},
	}
}

// addClaim adds a NodeClaim with the template of a pool, as Karpenter would.
func (r *controllerRig) addClaim(pool *karpv1.NodePool, name string, drifted bool) error {
	claim := pool.Spec.Template.ToNodeClaim()
	claim.Name, claim.Labels = name, maps.Clone(claim.Labels)
	claim.Labels[karpv1.NodePoolLabelKey] = pool.Name
	if err := r.lab.Kube.Client.Create(r.t.Context(), claim); err != nil {
		return err
	}
	for _, condition := range []string{karpv1.ConditionTypeLaunched, karpv1.ConditionTypeRegistered, karpv1.ConditionTypeInitialized} {
		claim.StatusConditions().SetTrue(condition)
	}
	if drifted {
		claim.StatusConditions().SetTrue(karpv1.ConditionTypeDrifted)
	}
	return r.lab.Kube.Client.Status().Update(r.t.Context(), claim)
}

func TestControllerIdentifiesGCENodes(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	cloud := l.StartGCE()
	r := controllerOnGCE(t, l, l.Spec())

	labelsOf := func(name string) map[string]string {
		node := &corev1.Node{}
		r.must(l.Kube.Client.Get(t.Context(), client.ObjectKey{Name: name}, node))
		return node.Labels
	}
	awaitLabels := func(name string, want map[string]string) {
		l.Wait("the labels of "+name, func() error {
			if got := labelsOf(name); !maps.Equal(got, want) {
				return fmt.Errorf("they are %v", got)
			}
			return nil
		})
	}

	refusals := []struct {
		name, project, cluster, group, says string
		change                              func(*compute.Instance)
	}{
		{name: "other-project", project: "elsewhere", says: `project "elsewhere"`},
		{name: "other-cluster", cluster: "blog.example.com", says: "blog.example.com"},
		{name: "look-alike", cluster: "shop-example.com", says: "shop-example.com"},
		{name: "unknown-group", group: "control-plane", says: `group "control-plane"`},
		{name: "no-metadata", change: func(vm *compute.Instance) { vm.Metadata = nil }, says: "cluster-name"},
		{name: "stopped", change: func(vm *compute.Instance) { vm.Status = "TERMINATED" }, says: "TERMINATED"},
	}
	for _, refusal := range refusals {
		vm := fakegce.KarpenterVM(cmp.Or(refusal.cluster, lab.ClusterName), cmp.Or(refusal.group, "general"), refusal.name)
		if refusal.change != nil {
			refusal.change(vm)
		}
		cloud.AddInstance(controllerZone, vm)
		r.must(l.Kube.Client.Create(t.Context(), controllerNode(cmp.Or(refusal.project, fakegce.Project), refusal.name, nil)))
	}
	vms := cloud.Instances()
	member := vms[slices.IndexFunc(vms, func(vm *compute.Instance) bool { return fakegce.Metadata(vm, "created-by") != "" })].Name
	controlPlane := map[string]string{"node-role.kubernetes.io/control-plane": ""}
	r.must(l.Kube.Client.Create(t.Context(), controllerNode(fakegce.Project, member, controlPlane)))

	// This one's tags claim the control plane, its Node has no provider ID at first, and the first answer about it is an error.
	vm := fakegce.KarpenterVM(lab.ClusterName, "general", "worker")
	vm.Tags = &compute.Tags{Items: []string{"shop-example-com-k8s-io-role-control-plane"}}
	cloud.AddInstance(controllerZone, vm)
	aboutWorker := func(r hooks.Request) bool { return path.Base(r.Path) == "worker" }
	cloud.Fail(aboutWorker, hooks.Fault{Status: http.StatusServiceUnavailable, Code: "backendError", Times: 1})
	worker := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "worker", Labels: map[string]string{"team": "ours"}}}
	r.must(l.Kube.Client.Create(t.Context(), worker))

	// Karpenter's provider has given this one up.
	left := fakegce.KarpenterVM(lab.ClusterName, "general", "left")
	left.Status = "TERMINATED"
	cloud.AddInstance(controllerZone, left)
	others := len(cloud.Instances()) - 1

	process := r.startPod("1s")
	for _, refusal := range refusals {
		r.awaitEvent(refusal.name, "NotIdentified", refusal.says)
	}
	r.edit(worker, fmt.Sprintf(`{"spec": {"providerID": %q}}`, controllerNode(fakegce.Project, "worker", nil).Spec.ProviderID))
	want := map[string]string{"team": "ours", "node-role.kubernetes.io/node": "", "kops.k8s.io/instancegroup": "general"}
	awaitLabels("worker", want)

	r.edit(worker, `{"metadata": {"labels": {"node-role.kubernetes.io/node": null, "node-role.kubernetes.io/control-plane": "", "kops.k8s.io/instancegroup": "ingress"}}}`)
	awaitLabels("worker", want)
	r.awaitEvent("worker", "Labelled", "general")
	if calls := cloud.Count(aboutWorker); calls != 2 {
		t.Errorf("the Compute API was asked about one node %d times", calls)
	}

	class := r.read(r.ref("GCENodeClass", "general"))
	r.edit(class, `{"spec": {"networkTags": ["open"], "confidentialInstanceType": "SEV"}}`)
	r.awaitSpecs(class)

	process.expectIdle(func() {
		r.must(r.addClaim(l.Kube.NodePool("general"), "current", false))
		r.must(r.addClaim(l.Kube.NodePool("general"), "drifted", true))
	})
	if drifted := process.awaitMetric(`kops_karpenter_drifted_nodes{group="general"}`, 1); drifted != 1 {
		t.Errorf("%v nodes count as drifted", drifted)
	}
	process.awaitMetric(`kops_karpenter_writes_total{action="sweep"}`, 1)
	if names := gceNames(cloud.Instances()); len(names) != others || slices.Contains(names, left.Name) {
		t.Errorf("after the stopped VM that has no Node was deleted, the VMs are %v", names)
	}
	awaitLabels(member, controlPlane)
	for _, refusal := range refusals {
		awaitLabels(refusal.name, nil)
	}
}
