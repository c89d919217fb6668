//go:build e2e

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/google/go-cmp/cmp"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

// lifecycleNeighbour has the name of the lab's cluster at the end of its own.
const lifecycleNeighbour = "eu." + lab.ClusterName

// TestLifecycle takes a cluster on AWS from its creation to its deletion, beside another that must come to no harm.
func TestLifecycle(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.StartAWS()
	empty := l.AWS.Resources()
	lifecycleApplyNeighbour(l, l.SpecNamed(lifecycleNeighbour).Patch(lifecycleNeighbour, `spec: {subnets: [
    {name: a, zone: us-east-1a, type: Public, cidr: 10.20.0.0/19},
    {name: b, zone: us-east-1b, type: Private, cidr: 10.20.32.0/19},
    {name: utility, zone: us-east-1b, type: Utility, cidr: 10.20.64.0/22}]}`).
		Remove("ingress").Patch("general", "spec: {subnets: [b]}"))
	_, err := l.AWS.EC2.RunInstances(t.Context(), lab.KarpenterInstance(lifecycleNeighbour, "general"))
	if err != nil {
		t.Fatal(err)
	}
	neighbour, neighbourState := l.AWS.Resources(), l.StateKeys()

	lifecycleApply(t, l)
	lifecycleJoin(t, l)
	labJoinsOnlyWithAnAddress(t, l)
	labNodesAreStrict(t, l, lab.AMI)
	refusals := labRefusesWhatThePolicyLacks(t, l)
	lifecycleDeleteGroup(t, l)
	lifecycleDeleteCluster(t, l)
	lifecycleRBACSufficed(t, l)
	lifecycleSame(t, "the calls that Karpenter's role did not allow", refusals, l.AWS.Refusals())
	lifecycleSame(t, "the account after the deletion", neighbour, l.AWS.Resources())
	lifecycleSame(t, "the state store after the deletion", neighbourState, l.StateKeys())

	// The neighbour goes in two halves: its state alone, and then its resources by their tags.
	l.Setenv("KOPS_CLUSTER_NAME", lifecycleNeighbour)
	l.Run("delete", "cluster", "--unregister").OK().Says("Must specify --yes to unregister")
	l.Run("delete", "cluster", "--unregister", "--yes").OK()
	lifecycleSame(t, "the account after --unregister", neighbour, l.AWS.Resources())
	lifecycleSame(t, "the state store after --unregister", nil, l.StateKeys())
	l.Run("delete", "cluster", "--external", "--yes").Exits(1).Says("--region")
	external := []string{"delete", "cluster", "--external", "--region=us-east-1", "--yes", "--interval=1s"}
	// The first run deletes the route table through which kOps finds the NAT gateway and its address.
	heal := l.AWS.Fail(hooks.Action("DeleteNatGateway"), hooks.Fault{Status: http.StatusForbidden, Code: "UnauthorizedOperation"})
	l.Run(append(external, "--count=1")...).Exits(1).Says("nat-gateway")
	heal()
	l.Run(external...).OK()
	lifecycleSame(t, "the account after --external", empty, l.AWS.Resources())
}

func lifecycleApplyNeighbour(l *lab.Lab, spec *lab.Spec) {
	for _, args := range [][]string{{"create", "-f", spec.File()}, {"update", "cluster", "--yes"}} {
		l.Exec(lab.Command{Args: args, Env: map[string]string{"KOPS_CLUSTER_NAME": lifecycleNeighbour}}).Wait().OK()
	}
}

// lifecycleApply applies the example from a state store that stock kOps filled.
func lifecycleApply(t *testing.T, l *lab.Lab) {
	l.Kops("create", "-f", l.Spec().File()).OK()
	l.Run("update", "cluster", "--yes").OK()

	scaling := slices.DeleteFunc(l.AWS.Resources(), func(name string) bool {
		kind, _, _ := strings.Cut(name, "/")
		return kind != "launch-template" && kind != "autoscaling-group" || strings.HasSuffix(name, lifecycleNeighbour)
	})
	lifecycleSame(t, "the launch templates and autoscaling groups", []string{
		"autoscaling-group/control-plane.masters." + lab.ClusterName, "launch-template/control-plane.masters." + lab.ClusterName,
	}, scaling)

	l.AWS.Reset()
	l.Run("update", "cluster", "--yes").OK()
	lifecycleNoWrites(t, &l.AWS.Hooks)
	l.Run("update", "cluster", "--detailed-exitcode").OK()
}

// lifecycleNoWrites allows only reads, and the lock.
func lifecycleNoWrites(t *testing.T, cloud *hooks.Hooks) {
	t.Helper()
	if cloud.Count(nil) == 0 {
		t.Error("the run made no call at all")
	}
	for _, r := range cloud.Requests(nil) {
		action := strings.ToLower(r.Action[strings.LastIndex(r.Action, ".")+1:])
		read := slices.ContainsFunc([]string{"get", "head", "list", "describe", "aggregatedlist"}, func(verb string) bool { return strings.HasPrefix(action, verb) })
		if !read && !strings.Contains(r.Path, api.LocksPath) {
			t.Errorf("the run made the call %s %s %s", r.Service, r.Action, r.Path)
		}
	}
}

// lifecycleJoin boots the cluster. Its nodes run the published script.
func lifecycleJoin(t *testing.T, l *lab.Lab) {
	l.Boot()
	l.Kube.Deploy("web", "general", 2)
	l.Kube.Deploy("gateway", "ingress", 2)
	l.Settle()
	for group, least := range map[string]int{"general": 1, "ingress": 2} {
		nodes := l.Kube.Nodes(group)
		if len(nodes) < least {
			t.Fatalf("%s has %d nodes, want at least %d", group, len(nodes), least)
		}
		script := strings.TrimSpace(l.State(api.ScriptPath(group)))
		for _, node := range nodes {
			if diff := cmp.Diff(script, strings.TrimSpace(l.AWS.UserData(node.Name))); diff != "" || script == "" {
				t.Errorf("the user data of %s is not the script of %s:\n%s", node.Name, group, diff)
			}
			if got := node.Labels["kops.k8s.io/instancegroup"]; got != group {
				t.Errorf("%s is labelled as a node of %q, want %q", node.Name, got, group)
			}
		}
	}
}

func lifecycleStop(t *testing.T, l *lab.Lab, instanceID string) {
	t.Helper()
	if _, err := l.AWS.EC2.StopInstances(t.Context(), &ec2.StopInstancesInput{InstanceIds: []string{instanceID}}); err != nil {
		t.Fatal(err)
	}
}

// lifecycleDeleteGroup deletes a static group that has running nodes with pods, and a stopped instance.
func lifecycleDeleteGroup(t *testing.T, l *lab.Lab) {
	stray, err := l.AWS.EC2.RunInstances(t.Context(), lab.KarpenterInstance(lab.ClusterName, "ingress"))
	if err != nil {
		t.Fatal(err)
	}
	lifecycleStop(t, l, *stray.Instances[0].InstanceId)

	l.Run("delete", "instancegroup", "ingress", "--yes", "--use-kubeconfig", "--accept-unschedulable").OK()
	if left := l.AWS.Instances("KubernetesCluster="+lab.ClusterName, "karpenter.sh/nodepool=ingress"); len(left) > 0 {
		t.Errorf("%d instances of the group are left", len(left))
	}
	lifecycleGroupIsGone(t, l, "ingress")
}

// lifecycleGroupIsGone checks that nothing of a deleted group is in the state store, and that channels does not bring it back.
func lifecycleGroupIsGone(t *testing.T, l *lab.Lab, group string) {
	t.Helper()
	for _, key := range l.StateKeys() {
		if strings.HasPrefix(key, lab.ClusterName+"/") && slices.Contains(strings.Split(key, "/"), group) {
			t.Errorf("%s is left in the state store", key)
		}
	}
	l.ApplyChannel()
	if pools := l.Kube.NodePoolNames(); slices.Contains(pools, group) {
		t.Errorf("the pools are %q", pools)
	}
}

// lifecycleDeleteCluster deletes the cluster under a live controller that has a static pool to refill, and fails three times on the way.
func lifecycleDeleteCluster(t *testing.T, l *lab.Lab) {
	l.Run("create", "-f", l.Spec().Copy("ingress", "edge").Only("edge").File()).OK()
	l.Run("update", "cluster", "--yes").OK()
	l.ApplyChannel()
	l.Wait("the nodes of edge", func() error {
		if n := len(l.Kube.Nodes("edge")); n != 2 {
			return fmt.Errorf("there are %d", n)
		}
		return nil
	})
	stopped, running := l.Kube.Nodes("edge")[0].Name, l.Kube.Nodes("edge")[1].Name
	lifecycleStop(t, l, stopped)
	state := l.StateKeys()

	l.AWS.Reset()
	l.Run("delete", "cluster").OK().Says(stopped, running, "Must specify --yes")
	lifecycleNoWrites(t, &l.AWS.Hooks)

	remove := []string{"delete", "cluster", "--yes", "--interval=1s"}
	denied := hooks.Fault{Status: http.StatusForbidden, Code: "UnauthorizedOperation"}
	heal := l.AWS.Fail(func(r hooks.Request) bool {
		return r.Action == "TerminateInstances" && strings.Contains(r.Params.Encode(), stopped)
	}, denied)
	l.Run(append(remove, "--count=1")...).Exits(1).Says(stopped, denied.Code, "Run the command again")
	heal()
	if n := l.AWS.Count(hooks.Action("DeleteSubnet", "DeleteSecurityGroup", "DeleteRole", "DeleteVolume")); n > 0 {
		t.Errorf("%d other resources were deleted while instances were left", n)
	}
	lifecycleSame(t, "the state store after a failure", state, l.StateKeys())
	l.Kubelet.AwaitKarpenterStopped()

	hold := l.AWS.Hold(hooks.Action("DeleteSubnet"))
	deletion := l.Start(remove...)
	l.Await("the deletion of a subnet", hold.Arrived())
	deletion.Signal(os.Interrupt)
	deletion.WaitFor("Stopping.")
	hold.Release()
	deletion.Wait().Exits(1).Says("Run the command again")
	lifecycleSame(t, "the state store after an interrupt", state, l.StateKeys())

	// An instance whose launch was under way when the controller stopped shows up late.
	hold = l.AWS.Hold(hooks.Action("DeleteVpc"))
	deletion = l.Start(remove...)
	l.Await("the deletion of the VPC", hold.Arrived())
	if _, err := l.AWS.EC2.RunInstances(t.Context(), lab.KarpenterInstance(lab.ClusterName, "edge")); err != nil {
		t.Fatal(err)
	}
	hold.Release()
	deletion.Wait().OK().Says(`Deleted cluster: "` + lab.ClusterName + `"`)

	if kubeconfig, err := os.ReadFile(filepath.Clean(l.Getenv("KUBECONFIG"))); err != nil || strings.Contains(string(kubeconfig), lab.ClusterName) {
		t.Errorf("the kubeconfig still names the cluster (%v):\n%s", err, kubeconfig)
	}
}

// lifecycleRBACSufficed checks that the addon's roles allowed all that Karpenter tried.
func lifecycleRBACSufficed(t *testing.T, l *lab.Lab) {
	t.Helper()
	log := l.Kubelet.KarpenterLog()
	if !strings.Contains(log, "launched nodeclaim") {
		t.Error("Karpenter's log shows no launch")
	}
	for line := range strings.Lines(log) {
		// The GCP provider wants nodes' metrics only for the usage figures that it sends to its vendor. The addon withholds that right.
		if strings.Contains(line, "is forbidden: User") && !strings.Contains(line, "nodes.metrics.k8s.io") {
			t.Errorf("Karpenter was refused: %s", line)
		}
	}
}

func lifecycleSame(t *testing.T, what string, want, got []string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
