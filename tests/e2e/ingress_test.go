//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/fakegce"
)

// ingressGroup is the static group "ingress" on either cloud, with as many pods of the Deployment "edge" as it has nodes.
type ingressGroup struct {
	*lab.Lab
	t    testing.TB
	spec *lab.Spec
	size int
}

// deployEdge runs pods that each need a node of the group, under a budget.
func (g ingressGroup) deployEdge(replicas int, maxUnavailable string) {
	g.Kube.Apply(fmt.Sprintf(`
apiVersion: apps/v1
kind: Deployment
metadata: {name: edge, namespace: default}
spec:
  replicas: %d
  selector: {matchLabels: {app: edge}}
  template:
    metadata: {labels: {app: edge}}
    spec:
      nodeSelector: {tier: ingress}
      tolerations: [{key: tier, operator: Exists}]
      containers: [{name: edge, image: example.com/edge, resources: {requests: {cpu: 1}}}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: edge, namespace: default}
spec: {selector: {matchLabels: {app: edge}}, maxUnavailable: %s}`, replicas, maxUnavailable))
}

// instances asks the cloud for those that exist.
func (g ingressGroup) instances() []string {
	if g.GCE != nil {
		return gceNames(gceVMs(g.Lab, "ingress"))
	}
	return runningIDs(g.Lab, "ingress")
}

// kept returns those of the earlier instances that still exist.
func (g ingressGroup) kept(earlier []string) []string {
	return slices.DeleteFunc(g.instances(), func(id string) bool { return !slices.Contains(earlier, id) })
}

// launches asks the cloud how many instances the group has ever had. The hooks do not see Karpenter's requests.
func (g ingressGroup) launches() (n int) {
	if g.GCE == nil {
		return everLaunched(g.t, g.Lab, "ingress")
	}
	for _, vm := range g.GCE.Launched() {
		if vm.Labels["karpenter-sh-nodepool"] == "ingress" {
			n++
		}
	}
	return n
}

func (g ingressGroup) launchesOf(ami string) int {
	return everLaunched(g.t, g.Lab, "ingress", ec2types.Filter{Name: new("image-id"), Values: []string{ami}})
}

// everyWait makes a command announce a wait however short it is.
const everyWait = "-v=1"

// publish stores and publishes a change, and leaves it to the story to run channels.
func (g ingressGroup) publish(patch string) lab.Result {
	g.t.Helper()
	g.Run("replace", "-f", g.spec.Patch("ingress", patch).File()).OK()
	return g.Run("update", "cluster", "--yes", "--instance-group=ingress").OK()
}

// change is a change of the group that a story can measure against.
type change struct {
	ingressGroup
	first    []string
	launched int
	// files are what was published and stored before it.
	files []string
}

func (g ingressGroup) beginChange() change {
	return change{ingressGroup: g, first: g.instances(), launched: g.launches(), files: g.storedFiles()}
}

func (g ingressGroup) storedFiles() []string {
	return []string{g.State(api.ScriptPath("ingress")), g.State(api.ConfigPath("ingress"))}
}

// publishBadImage gives the group an image on which its workload crashes, and its daemons do not.
func (g ingressGroup) publishBadImage() (change, lab.Result) {
	g.t.Helper()
	good, bad := lab.AMI, lab.NewerAMI
	if g.GCE != nil {
		good, bad = fakegce.Image, fakegce.NewerImage
	}
	g.Kubelet.Crash(lab.Pods{MachineImage: bad, Namespace: "default"}, 0)
	// The story's later changes come after a rollback.
	defer g.spec.Patch("ingress", "spec: {image: "+good+"}")
	return g.beginChange(), g.publish("spec: {image: " + bad + "}")
}

// expectCost waits until the group has its size, and checks how many of the first nodes have gone and how many were launched.
func (c change) expectCost(replaced, launches int) {
	c.t.Helper()
	c.Wait("each node of ingress to have one instance", func() error {
		if instances, claims := c.instances(), c.Kube.NodeClaims("ingress"); len(instances) != c.size || len(claims) != c.size {
			return fmt.Errorf("there are %d instances and %d NodeClaims, want %d", len(instances), len(claims), c.size)
		}
		return nil
	})
	if gone, launched := c.size-len(c.kept(c.first)), c.launches()-c.launched; gone != replaced || launched != launches {
		c.t.Fatalf("%d of the first nodes have gone after %d launches, want %d after %d", gone, launched, replaced, launches)
	}
}

// expectUndone checks that the group's files are as before the change, and that an update would not make it again.
func (c change) expectUndone() {
	c.t.Helper()
	if !slices.Equal(c.storedFiles(), c.files) {
		c.t.Error("the script or the config is not the earlier one")
	}
	c.Run("update", "cluster", "--instance-group=ingress", "--detailed-exitcode").OK()
}

// expectRollToStop rolls the group, and expects that to stop at the one pod that crashes.
func (g ingressGroup) expectRollToStop() lab.Result {
	g.t.Helper()
	return g.Run(rollCommand("--instance-group=ingress", "--validation-timeout=30s")...).Exits(1).Says(
		"Deployment default/edge ran on the old nodes, and fails on the new ones: pod edge-",
		"rollback cluster --name "+lab.ClusterName+" --instance-group ingress --yes")
}

// rollBackABadImage needs "rollout: manual".
func (g ingressGroup) rollBackABadImage() {
	g.t.Log("a bad image costs one node")
	c, _ := g.publishBadImage()
	g.ApplyChannel()
	g.expectRollToStop()
	c.expectCost(1, 1)

	g.t.Log("a rollback and a roll replace only that one")
	g.t.Log(g.Run("rollback", "cluster", "--instance-group=ingress", "--yes").OK().Says(fmt.Sprintf("1 of %d", g.size), "rolling-update cluster --name "+lab.ClusterName+" --instance-group ingress --yes").Omits("resume cluster").Output())
	g.ApplyChannel()
	g.Run(rollCommand("--instance-group=ingress")...).OK().Says("ingress [1/1, ")
	c.expectCost(1, 2)
	c.expectUndone()
	g.Settle()
}

// everLaunched counts a group's instances, those that have been terminated included.
func everLaunched(t testing.TB, l *lab.Lab, group string, more ...ec2types.Filter) (n int) {
	t.Helper()
	found, err := l.AWS.EC2.DescribeInstances(t.Context(), &ec2.DescribeInstancesInput{
		Filters: append(more, ec2types.Filter{Name: new("tag:kops.k8s.io/instancegroup"), Values: []string{group}}),
	})
	if err != nil {
		t.Fatal(err)
	}
	for _, reservation := range found.Reservations {
		n += len(reservation.Instances)
	}
	return n
}
