//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/kubectl/pkg/util/podutils"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/fakegce"
)

// shop is a cluster that is run from its files with no setting. Its group "ingress" holds workloads of every shape.
type shop struct {
	*lab.Lab
	t    testing.TB
	spec *lab.Spec
	// oldImage and newImage are the group's.
	oldImage, newImage string
	nodes              int
	// replicas holds each workload's.
	replicas map[string]int

	mutex sync.Mutex
	// fewest holds the fewest ready pods that each workload has had.
	fewest map[string]int
}

func openShopOnAWS(t testing.TB, nodes, workloads int, patch string) *shop {
	l := lab.New(t)
	l.StartAWS()
	return openShop(t, l, nodes, workloads, patch)
}

// openShop starts the cluster on the lab's cloud, with the group patched. Every second workload has one pod, and every third a budget.
func openShop(t testing.TB, l *lab.Lab, nodes, workloads int, patch string) *shop {
	s := &shop{Lab: l, t: t, oldImage: lab.AMI, newImage: lab.NewerAMI, nodes: nodes, replicas: map[string]int{}}
	if l.GCE != nil {
		s.oldImage, s.newImage = fakegce.Image, fakegce.NewerImage
	}
	s.spec = l.Spec().Patch("ingress", fmt.Sprintf("spec: {minSize: %d}", nodes)).Patch("ingress", patch)
	s.update().OK()
	l.Boot()
	l.FollowChannel()
	for i := range workloads {
		name := fmt.Sprintf("app%02d", i)
		s.replicas[name] = lo.Ternary(i%2 == 0, 1, 2+i%4/2)
		s.deploy(name, s.replicas[name], i%3 == 0)
	}
	l.Settle()
	s.watchPods()
	return s
}

func (s *shop) deploy(name string, replicas int, budget bool) {
	s.Kube.Apply(fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: default, name: %s}, spec: {
  replicas: %d, selector: {matchLabels: {app: %[1]s}}, template: {metadata: {labels: {app: %[1]s}}, spec: {
  nodeSelector: {tier: ingress}, tolerations: [{key: tier, operator: Exists}],
  containers: [{name: app, image: example.com/%[1]s, resources: {requests: {cpu: 400m}}}]}}}}`, name, replicas))
	if budget {
		s.Kube.Apply(fmt.Sprintf(`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {namespace: default, name: %s},
  spec: {selector: {matchLabels: {app: %[1]s}}, minAvailable: %d}}`, name, max(replicas-1, 1)))
	}
}

// watchPods counts the ready pods anew at every change of a pod, so that no gap is too short to be seen.
func (s *shop) watchPods() {
	pods := coreinformers.NewPodInformer(s.Kube.Clientset, metav1.NamespaceDefault, 0, nil)
	count := func(any) {
		ready := map[string]int{}
		for _, object := range pods.GetStore().List() {
			if pod := object.(*corev1.Pod); pod.DeletionTimestamp == nil && podutils.IsPodReady(pod) {
				ready[pod.Labels["app"]]++
			}
		}
		s.mutex.Lock()
		defer s.mutex.Unlock()
		for name, fewest := range s.fewest {
			s.fewest[name] = min(fewest, ready[name])
		}
	}
	if _, err := pods.AddEventHandler(cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, pod any) { count(pod) }, DeleteFunc: count}); err != nil {
		s.t.Fatal(err)
	}
	go pods.RunWithContext(s.t.Context())
	cache.WaitForCacheSync(s.t.Context().Done(), pods.HasSynced)
	s.expectNoGap()
}

// expectNoGap checks that each workload but those named has always had a ready pod, and starts counting again.
func (s *shop) expectNoGap(except ...string) {
	s.t.Helper()
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for name, fewest := range s.fewest {
		if fewest == 0 && !slices.Contains(except, name) {
			s.t.Errorf("%s has been without a ready pod", name)
		}
	}
	s.fewest = maps.Clone(s.replicas)
}

func (s *shop) updateCommand(flags ...string) []string {
	return append([]string{"update", "cluster", "-f", s.spec.File(), "--yes"}, flags...)
}

func (s *shop) update(flags ...string) lab.Result {
	s.t.Helper()
	return s.Run(s.updateCommand(flags...)...)
}

// images counts the group's instances in the cloud, by whether they run the new image.
func (s *shop) images() (old, fresh int) {
	var isNew []bool
	if s.GCE != nil {
		for _, vm := range s.GCE.Instances() {
			if strings.HasPrefix(vm.Labels["karpenter-sh-nodepool"], "ingress") {
				isNew = append(isNew, strings.Contains(vm.Disks[0].InitializeParams.SourceImage, s.newImage[strings.LastIndex(s.newImage, "/"):]))
			}
		}
	} else {
		for _, instance := range s.AWS.Instances("kops.k8s.io/instancegroup=ingress") {
			isNew = append(isNew, *instance.ImageId == s.newImage)
		}
	}
	return lo.Count(isNew, false), lo.Count(isNew, true)
}

// breakOnNewImage has the files name the new image, on which one workload crashes after that time.
func (s *shop) breakOnNewImage(workload string, after time.Duration) (heal func()) {
	s.spec.Patch("ingress", "spec: {image: "+s.newImage+"}")
	return s.Kubelet.Crash(lab.Pods{MachineImage: s.newImage, NamePrefix: workload + "-"}, after)
}

// expectRolledBack checks the end of a command that has met a workload that crashes, and the cluster as it leaves it.
func (s *shop) expectRolledBack(result lab.Result, workload string, after time.Duration) {
	s.t.Helper()
	s.t.Log("\n" + result.Exits(1).Says("Deployment default/"+workload, "pod "+workload+"-", " on node ", "rolled back").Output())
	if _, fresh := s.images(); fresh > 0 {
		s.t.Errorf("%d instances have the bad image as the command ends", fresh)
	}
	s.Settle()
	s.expectAtRest()
	s.expectNoGap(lo.Ternary(after > 0, workload, ""))
}

// expectAtRest checks that nothing of a rollout is left.
func (s *shop) expectAtRest() {
	s.t.Helper()
	if old, fresh := s.images(); s.nodes > 0 && old+fresh != s.nodes {
		s.t.Errorf("the group has %d instances, want %d", old+fresh, s.nodes)
	}
	var pods corev1.PodList
	if err := s.Kube.Client.List(s.t.Context(), &pods, client.InNamespace(metav1.NamespaceDefault)); err != nil {
		s.t.Fatal(err)
	}
	for _, pod := range pods.Items {
		if metav1.GetControllerOf(&pod) == nil {
			s.t.Errorf("pod %s has no owner", pod.Name)
		}
	}
	for _, node := range s.Kube.Nodes("") {
		if node.Spec.Unschedulable || slices.ContainsFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == api.UpdateTaint }) {
			s.t.Errorf("node %s is cordoned or tainted", node.Name)
		}
	}
	if strings.Contains(s.State(api.ManifestPath), api.RolloutAnnotation) {
		s.t.Error("a group is still held")
	}
}

// awaitNewImage waits, with no command, until every instance of the group has the new image.
func (s *shop) awaitNewImage() {
	s.t.Helper()
	s.Wait("Karpenter to replace the other nodes", func() error {
		if old, _ := s.images(); old > 0 {
			return fmt.Errorf("%d have the old image", old)
		}
		return nil
	})
	s.Settle()
}

func (s *shop) history() (outcomes []string) {
	var history ops.History
	if err := json.Unmarshal([]byte(s.Run("get", "history", "-o", "json").OK().Stdout), &history); err != nil {
		s.t.Fatal(err)
	}
	for _, entry := range history[1:] {
		outcomes = append(outcomes, fmt.Sprint(entry.Action, " ", entry.Groups[0].Group, " ", entry.Groups[0].Outcome))
	}
	return outcomes
}

func (s *shop) lonePod(random *rand.Rand) string {
	return fmt.Sprintf("app%02d", 2*random.IntN(len(s.replicas)/2))
}

// TestDefaultRollout merges a bad image, merges it again, and then mends it.
func TestDefaultRollout(t *testing.T) {
	t.Parallel()
	// It can take 9 nodes to try the 12 workloads, depending on where their pods land. Steps of two then still leave one node to Karpenter.
	s := openShopOnAWS(t, 10, 12, "spec: {rollingUpdate: {maxSurge: 2}}")
	l := s.Lab

	t.Log("a bad image")
	victim := s.lonePod(rand.New(rand.NewPCG(1, 0)))
	heal := s.breakOnNewImage(victim, 0)
	s.expectRolledBack(s.update(), victim, 0)
	t.Log(s.update().Exits(1).Says("this version was rolled back at", "Deployment default/"+victim, "--accept-rolled-back").Output())
	l.Kops("update", "cluster", "--yes").Exits(1).Says("--allow-kops-downgrade")
	l.Kops("get", "instancegroups").OK().Says("ingress")

	t.Log("a good image")
	heal()
	s.spec.Patch("ingress", "spec: {sysctlParameters: [vm.swappiness=10]}")
	run := l.Start(s.updateCommand()...)
	run.WaitFor("watching the workloads for 1m0s")
	t.Log("\n" + l.Run("status").OK().Says("Rollouts:\n- ingress: 1 of 10 nodes up to date, run by ").Omits("run by nobody").Stdout)
	t.Log("\n" + run.Wait().OK().Says("ingress: the canary passed").Output())
	if old, _ := s.images(); old == 0 {
		t.Error("the command has left no node to Karpenter")
	}
	s.expectNoGap()
	s.awaitNewImage()
	s.expectAtRest()
	l.Run("validate", "cluster", "--wait=3m", "--interval=1s").OK()
	lifecycleSame(t, "the history", []string{"update ingress rolledBack", "rollback ingress applied", "update ingress released"}, s.history())
	t.Log("\n" + l.Run("get", "history").OK().Stdout)
}

// TestDefaultRolloutOnGCE has a pool in each of two zones, and a command that is killed as a lone pod waits for its successor.
func TestDefaultRolloutOnGCE(t *testing.T) {
	t.Parallel()
	l := lab.New(t)
	l.StartGCE()
	s := openShop(t, l, 10, 12, "spec: {zones: [us-central1-a, us-central1-b], rollingUpdate: {maxSurge: 3}}")
	victim := s.lonePods()[0]
	s.spec.Patch("ingress", "spec: {image: "+s.newImage+"}")

	t.Log("no way to the API server")
	published := l.State(api.ManifestPath)
	blind := l.Exec(lab.Command{Args: s.updateCommand(), Env: map[string]string{"KUBECONFIG": "/dev/null"}}).Wait()
	t.Log(blind.Exits(1).Says("could not be reached by the kubeconfig's context", "short-lived certificate", "--accept-unschedulable").Output())
	if l.State(api.ManifestPath) != published {
		t.Error("an update that was refused published its manifest")
	}

	t.Log("a kill")
	// Until the kill, the successor only fails to become ready, so that the run does not end by itself.
	heal := l.Kubelet.NeverReady(lab.Pods{MachineImage: s.newImage, NamePrefix: victim + "-"})
	killed := l.Start(append(s.updateCommand(), everyWait)...)
	killed.WaitFor("Deployment default/" + victim + ": pod ")
	killed.Kill()
	s.breakOnNewImage(victim, 0)
	heal()
	s.expireLeases()
	const wayBack = "rollback cluster --name " + lab.ClusterName + " --instance-group ingress --yes"
	fails := "Deployment default/" + victim + " ran on the old nodes, and fails on the new ones"
	l.Wait("validate to name the workload", func() error {
		return lo.Ternary(strings.Contains(l.Run("validate", "cluster").Exits(2).Stdout, fails), nil, context.DeadlineExceeded)
	})
	t.Log("\n" + l.Run("validate", "cluster").Exits(2).Says(wayBack, "have been held since", "has no owner").Stdout)
	t.Log("\n" + l.Run("status").OK().Says("run by nobody").Omits("Nothing needs attention").Stdout)
	l.Run("status", "-o", "json").OK().Says(fails, wayBack)
	l.Run("explain", "pod", s.successorOf(victim)).OK().Says(fails, wayBack)
	l.Run("update", "cluster", "-f", s.spec.File(), "--detailed-exitcode").Exits(2).Says("have been held since")

	s.expectRolledBack(s.update(), victim, 0)
}

// lonePods names the workloads of one pod. A canary comes to the first ones soon, as their nodes have the most workloads.
func (s *shop) lonePods() []string {
	var pods corev1.PodList
	if err := s.Kube.Client.List(s.t.Context(), &pods, client.InNamespace(metav1.NamespaceDefault)); err != nil {
		s.t.Fatal(err)
	}
	onNode := lo.CountValuesBy(pods.Items, func(pod corev1.Pod) string { return pod.Spec.NodeName })
	lone := lo.Filter(pods.Items, func(pod corev1.Pod, _ int) bool { return s.replicas[pod.Labels["app"]] == 1 })
	slices.SortStableFunc(lone, func(a, b corev1.Pod) int { return onNode[b.Spec.NodeName] - onNode[a.Spec.NodeName] })
	return lo.Map(lone, func(pod corev1.Pod, _ int) string { return pod.Labels["app"] })
}

func (s *shop) successorOf(workload string) string {
	var pods corev1.PodList
	if err := s.Kube.Client.List(s.t.Context(), &pods, client.MatchingLabels{"app": workload}, client.HasLabels{"pod-template-hash"}); err != nil || len(pods.Items) != 1 {
		s.t.Fatalf("%s has %d pods of its own (%v)", workload, len(pods.Items), err)
	}
	return pods.Items[0].Name
}

// expireLeases spares a story the wait for the Leases of an update that it has killed.
func (s *shop) expireLeases() {
	for _, name := range []string{api.RolloutLease, api.LeasePrefix + "ingress"} {
		if err := s.Kube.Clientset.CoordinationV1().Leases(metav1.NamespaceSystem).Delete(s.t.Context(), name, metav1.DeleteOptions{}); client.IgnoreNotFound(err) != nil {
			s.t.Fatal(err)
		}
	}
}
