//go:build e2e && long

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

// TestRunbooks follows each runbook of the manual on one cluster, which it reaches as an operator does: through the API's load balancer.
func TestRunbooks(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.StartAWS().TrackTemplateVersions()
	l.AWS.SellOnly("t3a.medium", "c5.large", "m5.large", "m5.2xlarge")
	spec := l.Spec().Patch("general", "spec: {machineType: m5.2xlarge, maxSize: 1}")
	l.Run("create", "-f", spec.File()).OK()
	env := map[string]string{"KUBECONFIG": filepath.Join(l.Dir, "operator.kubeconfig")}
	l.Exec(lab.Command{Args: []string{"update", "cluster", "--yes", "--admin"}, Env: env}).Wait().OK()
	l.StartAPIServer()
	ingress := ingressGroup{Lab: l, t: t, spec: spec, size: 2}
	ingress.deployEdge(2, "1")
	l.Boot()
	l.FollowChannel()
	env["HTTPS_PROXY"] = l.ServeLoadBalancer()

	r := readRunbooks(t, l, env)
	r.patchTheImage(ingress)
	r.badRollout(ingress)
	ingress.deployEdge(1, "1")
	r.cutTheBill()
	r.upgradeKubernetes()
	r.rotateTheCA()
	r.pendingPods()
}

func (r *runbooks) patchTheImage(ingress ingressGroup) {
	c := ingress.beginChange()
	r.open("Patch the image", map[string]string{"GROUP": "ingress", "IMAGE": lab.NewerAMI})
	r.next("nodes replaced", "ingress: every node is up to date")
	c.expectCost(2, 2)
	r.expectNewerImages(2)
	r.Settle()
}

// badRollout has a workload that fails only once the canary has passed.
func (r *runbooks) badRollout(ingress ingressGroup) {
	r.Run("edit", "instancegroup", "ingress", "--set=spec.image="+lab.AMI).OK()
	r.Run("update", "cluster", "--yes", "--soak=1s", "--wait").OK()
	defer r.Kubelet.Crash(lab.Pods{MachineImage: lab.AMI, Namespace: "default"}, 0)()
	r.Wait("the workload to fail", func() error {
		return lo.Ternary(strings.Contains(r.Run("status").Stdout, "Deployment default/edge ran on the old nodes"), nil, errors.New("status does not name it"))
	})

	c := ingress.beginChange()
	r.open("A bad rollout", nil)
	r.next("kops-karpenter rollback cluster", "image changed")
	r.next()
	r.Settle()
	c.expectCost(2, 2)
	r.expectNewerImages(2)
}

func (r *runbooks) expectNewerImages(want int) {
	r.t.Helper()
	newer := 0
	for _, instance := range r.AWS.Instances("kops.k8s.io/instancegroup=ingress") {
		if *instance.ImageId == lab.NewerAMI {
			newer++
		}
	}
	if newer != want {
		r.t.Errorf("%d instances of ingress run the newer image, want %d", newer, want)
	}
}

func (r *runbooks) cutTheBill() {
	r.Settle()
	general, ingress := r.hourlyCost("general"), r.hourlyCost("ingress")
	large := runningIDs(r.Lab, "general")
	r.open("Cut the bill", map[string]string{"NODE": large[0], "DYNAMIC_GROUP": "general", "STATIC_GROUP": "ingress", "SIZE": "1"})
	r.next("USD/HOUR", "cheaper")
	r.next("USD an hour")
	r.awaitReplacement("general", large)
	r.Settle()
	if now := r.hourlyCost("general"); now > general/2 {
		r.t.Errorf("general cost %.3f an hour, and costs %.3f", general, now)
	}
	if now := r.hourlyCost("ingress"); now != ingress/2 {
		r.t.Errorf("ingress cost %.3f an hour, and costs %.3f", ingress, now)
	}
}

// awaitReplacement waits until a group of one instance has another.
func (r *runbooks) awaitReplacement(group string, before []string) {
	r.Wait("a new instance of "+group, func() error {
		if now := runningIDs(r.Lab, group); len(now) != 1 || slices.Equal(now, before) {
			return fmt.Errorf("it had %v, and has %v", before, now)
		}
		return nil
	})
}

func (r *runbooks) hourlyCost(group string) float64 {
	var status struct{ Total struct{ HourlyCost float64 } }
	if err := json.Unmarshal([]byte(r.Run("status", group, "--use-kubeconfig", "-o", "json").OK().Stdout), &status); err != nil || status.Total.HourlyCost == 0 {
		r.t.Fatalf("%s has no cost (%v)", group, err)
	}
	return status.Total.HourlyCost
}

func (r *runbooks) upgradeKubernetes() {
	r.open("Upgrade Kubernetes", map[string]string{"VERSION": "1.34.4"})
	r.next("kubernetesVersion changed")
	r.next("is ready")
	r.Settle()
	for _, node := range r.Kube.Nodes("") {
		if version := node.Status.NodeInfo.KubeletVersion; version != "v1.34.4" {
			r.t.Errorf("%s runs %s", node.Name, version)
		}
	}
}

func (r *runbooks) rotateTheCA() {
	oldCA := r.CA()
	oldKubeconfig, err := os.ReadFile(r.env["KUBECONFIG"])
	if err != nil {
		r.t.Fatal(err)
	}
	r.open("Rotate the CA", nil)
	for range 3 {
		before := runningIDs(r.Lab, "control-plane")
		r.next()
		r.awaitReplacement("control-plane", before)
		r.Settle()
	}
	newCA := r.CA()
	for _, id := range slices.Concat(runningIDs(r.Lab, "general"), runningIDs(r.Lab, "ingress")) {
		trusted := published.ParseBootConfig(r.AWS.UserData(id)).ConfigServer.CACertificates
		if newCA.Id == oldCA.Id || strings.TrimSpace(trusted) != strings.TrimSpace(string(newCA.PublicMaterial)) {
			r.t.Errorf("%s does not trust the new CA alone:\n%s", id, trusted)
		}
	}
	for kubeconfig, code := range map[string]int{r.env["KUBECONFIG"]: 0, r.WriteFile("old.kubeconfig", string(oldKubeconfig)): 1} {
		r.Exec(lab.Command{Args: []string{"validate", "cluster", "--kubeconfig", kubeconfig}, Env: r.env}).Wait().Exits(code)
	}
}

// loneWorkload needs two nodes of the group "general".
const loneWorkload = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: lone, namespace: default}
spec:
  replicas: 2
  selector: {matchLabels: {app: lone}}
  template:
    metadata: {labels: {app: lone}}
    spec:
      containers: [{name: lone, image: example.com/lone, ports: [{containerPort: 80, hostPort: 80}]}]`

func (r *runbooks) pendingPods() {
	before := runningIDs(r.Lab, "general")
	r.Kube.Apply(loneWorkload)
	var pending string
	r.Wait("a Pending pod", func() error {
		var pods corev1.PodList
		err := r.Kube.Client.List(r.t.Context(), &pods, client.MatchingLabels{"app": "lone"})
		for _, pod := range pods.Items {
			if slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Reason == corev1.PodReasonUnschedulable }) {
				pending = pod.Name
				return nil
			}
		}
		return errors.Join(err, errors.New("there is none"))
	})

	r.open("Pods are Pending", map[string]string{"NAMESPACE": "default", "POD": pending, "GROUP": "general", "SIZE": "2"})
	r.next("default/lone", "spec.maxSize")
	r.next("changed in place")
	r.Settle()
	if now := runningIDs(r.Lab, "general"); len(now) != 2 || !slices.Contains(now, before[0]) {
		r.t.Errorf("general had %v, and has %v", before, now)
	}
}
