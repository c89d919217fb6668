//go:build e2e

package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

// TestHeadroomAndHibernation keeps room for two pods, and then takes the cluster to no nodes and back.
func TestHeadroomAndHibernation(t *testing.T) {
	t.Parallel()
	s := openShopOnAWS(t, 2, 2, "spec: {}")
	s.keepsHeadroom("c5.large")
	s.hibernates()
}

// killAt runs a command, and kills it when it asks the state store for something.
func killAt(l *lab.Lab, method, file string, args ...string) {
	request := l.Hooks().Hold(hooks.Object(method, file))
	run := l.Start(args...)
	l.Await(fmt.Sprintf("%s to %s %s", args[0], method, file), request.Arrived())
	run.Kill()
}

// expectInstances waits until the cloud has that many of a group's.
func (s *shop) expectInstances(group string, want int) []string {
	s.t.Helper()
	var names []string
	s.Wait(fmt.Sprintf("%s to have %d instances", group, want), func() error {
		if s.GCE != nil {
			names = gceNames(gceVMs(s.Lab, group))
		} else {
			names = runningIDs(s.Lab, group)
		}
		return lo.Ternary(len(names) == want, nil, fmt.Errorf("it has %v", names))
	})
	return names
}

func (s *shop) withHeadroom(headroom string) {
	s.spec.Patch("spare", `metadata: {annotations: {kops-karpenter/settings: "headroom: `+headroom+`"}}`)
}

func (s *shop) keepsHeadroom(twoCPUs string) {
	s.t.Log("the preview gives the nodes that headroom takes, and its next step launches them")
	s.spec.Copy("general", "spare").Patch("spare", `{metadata: {annotations: {kops-karpenter/nodepool: "spec: {disruption: {consolidateAfter: 5s}}"}},
		spec: {machineType: `+twoCPUs+`, taints: ["spare=yes:NoSchedule"]}}`)
	s.withHeadroom("{cpu: 2}")
	s.update().Exits(1).Says("settings].headroom", "has room for such a pod")
	s.withHeadroom("{pods: 2, cpu: 1200m, memory: 1Gi}")
	preview := s.Run("update", "cluster", "-f", s.spec.File()).OK().Says("room for 2 spare pods takes 2 more nodes", "CapacityBuffer=true")
	s.t.Log(preview.Output())
	_, next, _ := strings.Cut(preview.Stdout, "Must specify --yes to apply changes: kops-karpenter ")
	next, _, _ = strings.Cut(next, "\n")
	s.Run(strings.Fields(next)...).OK()
	first := s.expectInstances("spare", 2)
	s.Settle()
	s.t.Log(s.Run("status").OK().Says("spare has room for 2 of its 2 spare pods").Output())
	s.t.Log(s.Run("explain", "node", first[0]).OK().Says("CapacityBuffer kube-system/headroom-spare").Output())

	s.t.Log("a pod takes the room, and another node comes")
	s.Kube.Apply(`{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: default, name: burst}, spec: {selector: {matchLabels: {app: burst}}, template: {
		metadata: {labels: {app: burst}}, spec: {nodeSelector: {kops.k8s.io/instancegroup: spare}, tolerations: [{key: spare, operator: Exists}],
		containers: [{name: c, image: example.com/burst, resources: {requests: {cpu: 1200m}}}]}}}}`)
	s.expectInstances("spare", 3)

	s.t.Log("less headroom replaces no node")
	s.withHeadroom("{pods: 1, cpu: 1200m}")
	s.t.Log(s.update().OK().Says("changed in place", "headroom changed", "~ spec.replicas: 2 -> 1").Output())
	if kept := lo.Intersect(first, s.expectInstances("spare", 2)); len(kept) == 0 {
		s.t.Errorf("none of %v is left", first)
	}
}

func (s *shop) hibernates() {
	s.t.Log("a hibernation waits for no budget, and can be killed")
	s.Kube.Apply("{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {namespace: default, name: burst}, spec: {selector: {matchLabels: {app: burst}}, maxUnavailable: 0}}")
	s.t.Log(s.Run("hibernate", "cluster").OK().Says("no PodDisruptionBudget", "Must specify --yes to hibernate: kops-karpenter hibernate cluster --yes").Output())
	specs := s.State("instancegroup/ingress")
	killAt(s.Lab, http.MethodPut, api.ChannelPath, "hibernate", "cluster", "--yes")
	expireLeases := func() {
		for _, group := range []string{"general", "ingress", "spare"} {
			expireLease(s.t.(*testing.T), s.Lab, group)
		}
	}
	expireLeases()
	s.t.Log(s.Run("hibernate", "cluster", "--yes").OK().Output())
	expectNoNodes := func() {
		s.t.Helper()
		if claims := s.Kube.NodeClaims(""); len(claims) > 0 || s.State("instancegroup/ingress") != specs {
			s.t.Fatalf("there are %d NodeClaims, and the spec is:\n%s", len(claims), s.State("instancegroup/ingress"))
		}
		for _, group := range []string{"general", "ingress", "spare"} {
			s.expectInstances(group, 0)
		}
	}
	expectNoNodes()
	s.t.Log(s.Run("status").OK().Says("ingress was hibernated by", "Nothing needs attention").Output())
	s.t.Log(s.Run("validate", "cluster").OK().Says(`come back with "wake cluster"`).Omits("no group can hold").Output())
	s.Run("update", "cluster", "--detailed-exitcode").OK()

	s.t.Log("an update wakes nothing")
	s.withHeadroom("null")
	s.spec.Patch("general", "spec: {sysctlParameters: [vm.swappiness=1]}").Patch("ingress", "spec: {minSize: 3}")
	s.t.Log(s.update().OK().Says("were hibernated by", `The change to general is tried by "wake cluster"`).Output())
	specs = s.State("instancegroup/ingress")
	s.ApplyChannel()
	s.Wait("the buffer to be pruned", func() error {
		templates, err := s.Kube.Clientset.CoreV1().PodTemplates("kube-system").List(s.t.Context(), metav1.ListOptions{})
		return cmp.Or(err, lo.Ternary(err == nil && len(templates.Items) > 0, errors.New("its PodTemplate is there"), nil))
	})
	expectNoNodes()

	s.t.Log("waking brings the static nodes back, and can be killed")
	killAt(s.Lab, http.MethodPut, api.ChannelPath, "wake", "cluster", "--yes")
	expireLeases()
	s.t.Log(s.Run("wake", "cluster", "--yes").OK().Output())
	if nodes := s.Kube.Nodes("ingress"); len(nodes) != 3 {
		s.t.Errorf("ingress has %d nodes", len(nodes))
	}
	s.Settle()
	s.expectInstances("spare", 1)
	s.Run("update", "cluster", "--detailed-exitcode").OK()
	s.t.Log(s.Run("get", "history").OK().Says("hibernate", "wake").Output())
}
