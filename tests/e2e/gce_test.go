//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"testing"

	"google.golang.org/api/compute/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/fakegce"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

// gceTwin differs from the lab's cluster only in what GCE's labels cannot tell apart.
const gceTwin = "shop-example.com"

// gceGates turns on the feature gates whose controllers need rights of their own, so that a missing right shows in Karpenter's log.
const gceGates = "StaticCapacity=true,NodeOverlay=true,CapacityBuffer=true,PodDeletionCostManagement=true"

// TestGCE takes a cluster on GCE from its creation to its deletion, with the provider's own CRDs where they are at hand.
func TestGCE(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.StartGCE()
	l.GCE.AddInstance("us-central1-a", fakegce.KarpenterVM(gceTwin, "ingress", "karpenter-ingress-twin"))
	spec := l.Spec().Patch(lab.ClusterName, "spec: {karpenter: {featureGates: '"+gceGates+"'}}")
	crds := l.GCE.ProviderCRDs()
	if crds != "" {
		settings := fmt.Sprintf("controller: {crds: %q}", "file://"+l.WriteFile("crds.yaml", crds))
		spec.Patch(lab.ClusterName, fmt.Sprintf("metadata: {annotations: {kops-karpenter/settings: %q}}", settings))
	}
	spec.Patch("ingress", `metadata: {annotations: {kops-karpenter/settings: "rollout: manual"}}`)

	gceApply(t, l, spec)
	t.Run("the provider's CRDs are in use", func(t *testing.T) {
		if crds == "" {
			t.Skip("LAB_GCP_CRDS names no folder with the provider's CRDs, so this story runs with the built-in ones")
		}
		data, err := l.Kube.Clientset.Discovery().RESTClient().Get().
			AbsPath("/apis", apiextensionsv1.SchemeGroupVersion.String(), "customresourcedefinitions/gcenodeclasses.karpenter.k8s.gcp").DoRaw(t.Context())
		if err != nil || !strings.Contains(string(data), "controller-gen.kubebuilder.io/version") {
			t.Errorf("the cluster's CRD is not the generated one: %v", err)
		}
	})
	gceInspect(t, l)
	gceForecast(t, l, spec)
	gceReboot(t, l)
	gceStopForGood(t, l)
	gceRoll(t, l, spec)

	gceStop(t, l, gceVMs(l, "ingress")[0])
	l.Run("delete", "instancegroup", "ingress", "--yes", "--use-kubeconfig", "--accept-unschedulable").OK().Says("of Deployment default/gateway: ingress is gone")
	if left := gceVMs(l, "ingress"); len(left) > 0 {
		t.Errorf("%s is left of the group", left[0].Name)
	}
	lifecycleGroupIsGone(t, l, "ingress")

	gceStop(t, l, gceVMs(l, "general")[0])
	l.Run("delete", "cluster", "--yes", "--interval=1s").OK()
	lifecycleSame(t, "the project after the deletion", []string{"instances/karpenter-ingress-twin"}, l.GCE.Resources())
	lifecycleSame(t, "the state store after the deletion", nil, l.StateKeys())
	lifecycleRBACSufficed(t, l)
}

func gceApply(t *testing.T, l *lab.Lab, spec *lab.Spec) {
	l.Run("create", "-f", spec.File()).OK()
	l.Run("update", "cluster", "--yes").OK()
	for _, name := range l.GCE.Resources() {
		if (strings.HasPrefix(name, "instanceTemplates/") || strings.HasPrefix(name, "instanceGroupManagers/")) && !strings.Contains(name, "control-plane") {
			t.Errorf("the update made %s", name)
		}
	}
	l.GCE.Reset()
	l.Run("update", "cluster", "--yes").OK()
	lifecycleNoWrites(t, &l.GCE.Hooks)

	l.Boot()
	l.Kube.Deploy("web", "general", 1)
	l.Kube.Deploy("gateway", "ingress", 2)
	l.Settle()
	gceRunPublishedScript(t, l, "general")
	gceRunPublishedScript(t, l, "ingress")
}

func gceRunPublishedScript(t *testing.T, l *lab.Lab, group string) {
	t.Helper()
	vms := gceVMs(l, group)
	if len(vms) == 0 {
		t.Fatalf("%s has no VM", group)
	}
	for _, vm := range vms {
		if strings.TrimSpace(fakegce.Metadata(vm, "startup-script")) != strings.TrimSpace(l.State(api.ScriptPath(group))) {
			t.Errorf("%s does not run the published script of %s", vm.Name, group)
		}
	}
}

// gceInspect lists and validates a healthy cluster, through throttling and a server error.
func gceInspect(t *testing.T, l *lab.Lab) {
	list := hooks.Action("instances.aggregatedList")
	l.GCE.Fail(list, hooks.Fault{Status: http.StatusTooManyRequests, Code: "rateLimitExceeded", Times: 1})
	l.GCE.Fail(list, hooks.Fault{Status: http.StatusServiceUnavailable, Code: "backendError", Times: 1})
	lifecycleSame(t, "the up-to-date instances of ingress", gceNames(gceVMs(l, "ingress")), gceListed(t, l, "ingress", "UpToDate"))
	l.Run("validate", "cluster", "--use-kubeconfig", "--wait=3m", "--interval=1s").OK().Says(gceNames(gceVMs(l, "ingress"))...).Omits("twin")
}

// gceForecast judges fit by GCE's machine types, and never gives a cost.
func gceForecast(t *testing.T, l *lab.Lab, spec *lab.Spec) {
	run := func(args ...string) lab.Result {
		r := l.Run(args...)
		t.Log("\n" + r.Stdout)
		return r.Omits("USD", "an hour")
	}
	l.Kube.Apply(`{apiVersion: v1, kind: Pod, metadata: {namespace: default, name: huge}, spec: {containers: [{name: a, image: a, resources: {requests: {cpu: "4000"}}}]}}`)
	l.Wait("kube-scheduler to give up on the pod", func() error {
		pod, err := l.Kube.Clientset.CoreV1().Pods("default").Get(t.Context(), "huge", metav1.GetOptions{})
		if err == nil && len(pod.Status.Conditions) == 0 {
			return errors.New("it has no condition")
		}
		return err
	})
	run("explain", "pod", "huge", "--use-kubeconfig").OK().Says("cannot run", "the pod requests 4000 CPU, and the group's largest node", "(spec.machineType)")
	run("explain", "node", gceVMs(l, "ingress")[0].Name, "--use-kubeconfig").OK().Says("belongs to ingress", "it is static")
	run("status", "--use-kubeconfig").OK().Says("2/2", "No group can hold pod default/huge")
	if err := l.Kube.Clientset.CoreV1().Pods("default").Delete(t.Context(), "huge", metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}

	published := l.State(api.ManifestPath)
	l.Run("replace", "-f", spec.Patch("general", `spec: {taints: ["team=shop:NoSchedule"]}`).File()).OK()
	run("update", "cluster", "--yes").Exits(1).Says("1 pod of Deployment default/web: in general, the pod does not tolerate the taint team=shop:NoSchedule", "--accept-unschedulable")
	if l.State(api.ManifestPath) != published {
		t.Error("an update that was refused published its manifest")
	}
	spec.Patch("general", "spec: {taints: null}")
}

// gceRoll changes a group that waits for rolling-update, and rolls it.
func gceRoll(t *testing.T, l *lab.Lab, spec *lab.Spec) {
	old := gceNames(gceVMs(l, "ingress"))
	l.Run("replace", "-f", spec.Patch("ingress", "spec: {kubelet: {maxPods: 50}}").File()).OK()
	l.Run("update", "cluster", "--yes").OK().Says("ingress: 2 nodes to drain, 2 pods to move, all would find a node", "launches: 2 x ").Omits("cost:")
	l.Run("validate", "cluster", "--use-kubeconfig").Exits(2).Says("GCENodeClass")
	l.ApplyChannel()
	l.Wait("the old nodes to need an update", func() error {
		if got := gceListed(t, l, "ingress", "NeedsUpdate"); !slices.Equal(got, old) {
			return fmt.Errorf("%q need one, of %q", got, old)
		}
		return nil
	})

	l.Run("rolling-update", "cluster", "--yes", "--use-kubeconfig", "--instance-group=ingress",
		"--node-interval=0s", "--post-drain-delay=0s", "--validate-count=1").OK()
	now := gceNames(gceVMs(l, "ingress"))
	if len(now) != len(old) || slices.ContainsFunc(now, func(name string) bool { return slices.Contains(old, name) }) {
		t.Errorf("the roll turned %q into %q", old, now)
	}
	gceRunPublishedScript(t, l, "ingress")
	l.Run("validate", "cluster", "--use-kubeconfig", "--wait=3m", "--interval=1s").OK()
}

// gceListed returns the sorted names of the instances of a group that "get instances" shows with the status.
func gceListed(t *testing.T, l *lab.Lab, group, status string) []string {
	t.Helper()
	var rows []struct{ ID, InstanceGroup, Status string }
	if err := json.Unmarshal([]byte(l.Run("get", "instances", "--use-kubeconfig", "-o", "json").OK().Stdout), &rows); err != nil {
		t.Fatal(err)
	}
	var names []string
	for _, row := range rows {
		if row.InstanceGroup == group && row.Status == status {
			names = append(names, path.Base(row.ID))
		}
	}
	slices.Sort(names)
	return names
}

func gceVMs(l *lab.Lab, pool string) []*compute.Instance {
	return slices.DeleteFunc(l.GCE.Instances(), func(vm *compute.Instance) bool {
		return fakegce.Metadata(vm, "cluster-name") != lab.ClusterName || vm.Labels["karpenter-sh-nodepool"] != pool
	})
}

func gceNames(vms []*compute.Instance) []string {
	var names []string
	for _, vm := range vms {
		names = append(names, vm.Name)
	}
	slices.Sort(names)
	return names
}

func gceStop(t *testing.T, l *lab.Lab, vm *compute.Instance) {
	t.Helper()
	if _, err := l.GCE.Direct.Instances.Stop(fakegce.Project, path.Base(vm.Zone), vm.Name).Context(t.Context()).Do(); err != nil {
		t.Fatal(err)
	}
}
