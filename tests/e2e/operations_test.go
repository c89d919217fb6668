//go:build e2e && long

package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/apis/kops/registry"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/fakegce"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

// TestOperations runs day-2 commands against an operator, a user with few rights, and each other.
func TestOperations(t *testing.T) {
	t.Parallel()
	s := openShopOnAWS(t, 2, 2, "spec: {taints: null}")
	s.refusesWhatItCannotSee()
	s.keepsAHoldThatComesLate()
	s.getsPastAnOperator()
	s.shrinks()
	s.migratesBesideAnEdit()
	s.deletesBesideAnUpdate()
}

func (s *shop) refusesWhatItCannotSee() {
	s.t.Log("a user who may not list NodePools")
	s.Kube.Apply("{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: default, name: guest}}")
	preview := lab.Command{Args: []string{"update", "cluster", "--detailed-exitcode"}, Env: map[string]string{"KUBECONFIG": s.Kube.KubeconfigFor("default", "guest")}}
	s.t.Log(s.Exec(preview).Wait().Exits(1).Says("were not compared with the published ones").Omits("No changes need").Output())

	s.t.Log("a context that leads to another cluster of the same name")
	other := s.WriteFile("other.yaml", strings.ReplaceAll(readText(s.t, s.spec.File()), "s3://"+lab.StateBucket+"/", "s3://"+lab.StateBucket+"/staging/"))
	staging := func(args ...string) lab.Result {
		return s.Run(append(args, "--state", "s3://"+lab.StateBucket+"/staging")...)
	}
	staging("create", "-f", other).OK()
	s.t.Log(staging("rolling-update", "cluster", "--force", "--yes").Exits(1).Says("it leads to another cluster").Output())
	staging("delete", "cluster", "--unregister", "--yes").OK()
}

func (s *shop) keepsAHoldThatComesLate() {
	s.t.Log("a hold that is set while an update runs")
	s.Kube.Apply("{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: general}, spec: {weight: 7}}")
	lock := s.AWS.Hold(func(r hooks.Request) bool {
		return r.Action == http.MethodPut && strings.Contains(r.Path, api.LocksPath)
	})
	run := s.Start(s.updateCommand()...)
	s.Await("the update to take the lock", lock.Arrived())
	hold := func(until time.Time) {
		s.Kube.Apply(fmt.Sprintf("{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: general, annotations: {%s: %q}}, spec: {weight: 7}}", api.HoldAnnotation, until.Format(time.RFC3339)))
	}
	hold(time.Now().Add(time.Hour))
	lock.Release()
	if run.Wait().OK(); s.Kube.NodePool("general").Spec.Weight == nil {
		s.t.Error("the update has undone an edit that was held")
	}
	hold(time.Now())
	s.update().OK()
}

func (s *shop) getsPastAnOperator() {
	s.t.Log("a budget that is lifted once its pod's node is cordoned")
	s.deploy("db", 1, false)
	s.Settle()
	s.Kube.Apply("{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {namespace: default, name: db}, spec: {selector: {matchLabels: {app: db}}, maxUnavailable: 0}}")
	before := runningIDs(s.Lab, "ingress")
	run := s.Start(rollCommand("--instance-group=ingress", "--force")...)
	run.WaitFor("cordoning ")
	s.Wait("a cordoned node and its replacement", func() error {
		if nodes := s.Kube.Nodes("ingress"); len(nodes) != 3 || !slices.ContainsFunc(nodes, func(n corev1.Node) bool { return n.Spec.Unschedulable }) {
			return fmt.Errorf("there are %d nodes", len(nodes))
		}
		return nil
	})
	if err := s.Kube.Clientset.PolicyV1().PodDisruptionBudgets("default").Delete(s.t.Context(), "db", metav1.DeleteOptions{}); err != nil {
		s.t.Fatal(err)
	}
	s.t.Log(run.Wait().OK().Output())
	if kept := lo.Intersect(before, runningIDs(s.Lab, "ingress")); len(kept) > 0 {
		s.t.Errorf("%v are left", kept)
	}
	s.expectAtRest()
}

func (s *shop) shrinks() {
	s.t.Log("a lower maxSize")
	s.spec.Copy("general", "batch").Patch("batch", `{metadata: {annotations: {kops-karpenter/nodepool: "spec: {disruption: {consolidateAfter: Never}}"}}, spec: {machineType: c5.large}}`)
	s.update().OK()
	deployCPU(s.Lab, "job", "batch", "1200m", 3)
	s.Settle()
	s.spec.Patch("batch", "spec: {maxSize: 1}")
	s.t.Log(s.update().Exits(1).Says("2 removed", "2 pods of Deployment default/job would find no node").Output())
	deployCPU(s.Lab, "job", "batch", "1200m", 1)
	s.Settle()
	for _, step := range []struct {
		size  int
		flags []string
	}{{1, nil}, {0, []string{"--accept-unschedulable"}}} {
		s.spec.Patch("batch", fmt.Sprintf("spec: {maxSize: %d}", step.size))
		s.t.Log(s.update(step.flags...).OK().Output())
		if left := runningIDs(s.Lab, "batch"); len(left) != step.size {
			s.t.Errorf("with a maxSize of %d, the group has %v", step.size, left)
		}
	}
	deployCPU(s.Lab, "job", "batch", "1200m", 0)
	s.expectAtRest()
}

func (s *shop) migratesBesideAnEdit() {
	s.t.Log("a migration of a paused group")
	migrate := migrateArgs("--instance-group=ingress", "--new-name=edge", "--yes")
	s.Run("pause", "cluster", "--instance-group=ingress", "--yes").OK()
	s.t.Log(s.Run(migrate...).Exits(1).Says("InstanceGroup/ingress: it was paused by", "resume cluster").Output())
	if s.State("instancegroup/edge") != "" {
		s.t.Error("the refused migration has stored a group")
	}
	s.Run("resume", "cluster", "--yes").OK()

	s.t.Log("an edit of the Cluster while a migration waits")
	s.Kubelet.StopJoins()
	run := s.Start(migrate...)
	run.WaitFor("its nodes to join")
	s.Run("edit", "cluster", "--set=spec.kubeAPIServer.auditLogMaxAge=33").OK()
	s.Run("update", "cluster", "--yes").OK()
	s.Kubelet.ResumeJoins()
	run.Wait().OK()
	if !strings.Contains(s.State(registry.PathClusterCompleted), "auditLogMaxAge: 33") {
		s.t.Error("the migration has published the Cluster that it began with")
	}
	s.Run("update", "cluster", "--detailed-exitcode").OK()
}

func (s *shop) deletesBesideAnUpdate() {
	s.t.Log("an update that waits for the lock of a deletion")
	removal := s.AWS.Hold(hooks.Object(http.MethodDelete, "/"+registry.PathCluster))
	deletion := s.Start("delete", "cluster", "--yes", "--interval=1s")
	s.Await("the removal of the state", removal.Arrived())
	update := s.Start("update", "cluster", "--yes")
	update.WaitFor("holds the lock")
	removal.Release()
	deletion.Wait().OK()
	update.Wait().Exits(1)
	if keys := s.StateKeys(); len(keys) > 0 {
		s.t.Errorf("the state store holds %q", keys)
	}
}

// TestAnyTypeLaunchesOnGCE has groups that name no type. The provider's labels give N4 and C4A disks that they cannot boot from.
func TestAnyTypeLaunchesOnGCE(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.StartGCE()
	spec := l.Spec().Patch("ingress", "spec: {machineType: null, minSize: 1, image: "+fakegce.ArmImage+"}")
	l.Run("update", "cluster", "-f", spec.File(), "--yes").OK()
	if n := l.GCE.Count(hooks.Action("machineTypes.aggregatedList")); n > 0 {
		t.Errorf("the update listed the whole world's machine types %d times", n)
	}
	l.Boot()
	l.Settle()
	if vms := gceVMs(l, "ingress"); len(vms) != 1 || !strings.Contains(vms[0].MachineType, "/c4a-") {
		t.Errorf("the arm64 group has %v", gceNames(vms))
	}
}
