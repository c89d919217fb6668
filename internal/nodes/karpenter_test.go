package nodes

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kubectl/pkg/util/podutils"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutil "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// bootTime is how long an instance of the model takes to join.
const bootTime = 8 * time.Second

// model stands for Karpenter, the scheduler, the kubelets and the cloud. Its rules for static pools are Karpenter's.
type model struct {
	*apiServer
	instances []provider.Instance
	scripts   map[string]string
	listError error
	// noJoins keeps new instances from joining, and drifting marks each new claim as drifted.
	noJoins, drifting bool
	// slowToShrink leaves a static pool's claims beyond its replicas, as Karpenter does until it next looks.
	slowToShrink bool
	// phantoms are claims that are gone, and that Karpenter still counts against a pool's limit.
	phantoms int
	// disrupting names the claim that Karpenter is replacing on its own, and successor the one that it launched for that.
	disrupting, successor string
	faultOf               func(*corev1.Pod) fault
	// mostPods, if set, is how many pods the largest machine type holds.
	mostPods int64
	// daemons gives each new node a pod of a DaemonSet.
	daemons bool
	// alone names the Deployments of one pod.
	alone []string
	// operator, if set, acts at every tick.
	operator func()
	tally
}

// tally is what the model has seen happen.
type tally struct {
	// scaledDown counts the claims that Karpenter chose to delete because a static pool had too many.
	launched, scaledDown    int
	fewestReady, mostClaims int
	mostLeaving, stranded   int
	// gaps names the Deployments that have had no ready pod.
	gaps []string
}

func (m *model) claims() []*karpv1.NodeClaim { return all[karpv1.NodeClaim](m.apiServer, "nodeclaims") }

func (m *model) pools() []*karpv1.NodePool { return all[karpv1.NodePool](m.apiServer, "nodepools") }

func (m *model) tick() {
	m.Lock()
	defer m.Unlock()
	for _, pool := range m.pools() {
		m.scale(pool)
	}
	m.finishDisruption()
	ready, leaving, claims := 0, 0, m.claims()
	for _, claim := range claims {
		switch {
		case claim.DeletionTimestamp != nil:
			m.terminate(claim)
			leaving++
		case claim.Status.NodeName != "":
			ready++
		default:
			m.boot(claim)
		}
	}
	m.fewestReady, m.mostClaims, m.mostLeaving = min(m.fewestReady, ready), max(m.mostClaims, len(claims)), max(m.mostLeaving, leaving)
	if m.operator != nil {
		m.operator()
	}
	m.runReplicaSets()
	m.schedule()
	m.runPods()
}

// runPods has each pod of a controller report its state.
func (m *model) runPods() {
	for _, pod := range all[corev1.Pod](m.apiServer, "pods") {
		if len(pod.OwnerReferences) == 0 {
			continue
		}
		ready, containers := corev1.ConditionFalse, "null"
		switch fault := m.faultOf(pod); {
		case pod.Spec.NodeName == "":
		case fault == crashes:
			containers = `[{"restartCount":3,"state":{"waiting":{"reason":"CrashLoopBackOff"}},"lastState":{"terminated":{"exitCode":1}}}]`
		case fault == unready:
		case fault == restarts:
			ready, containers = corev1.ConditionTrue, fmt.Sprintf(`[{"restartCount":%d}]`, time.Now().Unix()%1e6/20)
		default:
			ready = corev1.ConditionTrue
		}
		since := lo.FirstOrEmpty(pod.Status.Conditions).LastTransitionTime
		if since.IsZero() || podutils.IsPodReady(pod) != (ready == corev1.ConditionTrue) {
			since = metav1.Now()
		}
		m.patch("pods", pod.Name, fmt.Sprintf(`{"status":{"conditions":[{"type":"Ready","status":%q,"lastTransitionTime":%s}],"containerStatuses":%s}}`, ready, mustJSON(since), containers))
	}
}

// fault is what goes wrong with a pod.
type fault int

const (
	healthy fault = iota
	crashes
	// unready is a pod that runs, and never passes its readiness probe.
	unready
	// restarts is a pod that is seen ready, and restarts every 20 seconds.
	restarts
)

func (m *model) scale(pool *karpv1.NodePool) {
	claims := predicates.Filter(m.claims(), func(c *karpv1.NodeClaim) bool { return c.Labels[karpv1.NodePoolLabelKey] == pool.Name })
	active := predicates.Filter(claims, func(c *karpv1.NodeClaim) bool { return c.DeletionTimestamp == nil && c.Name != m.disrupting })
	want := len(active)
	if pool.Spec.Replicas != nil {
		want = int(*pool.Spec.Replicas)
	} else if slices.ContainsFunc(all[corev1.Pod](m.apiServer, "pods"), func(p *corev1.Pod) bool { return p.Spec.NodeName == "" }) &&
		!slices.ContainsFunc(active, func(c *karpv1.NodeClaim) bool { return c.Status.NodeName == "" }) {
		want++
	}
	limit, limited := pool.Spec.Limits["nodes"]
	for n := range want - len(active) {
		if limited && int64(len(claims)+m.phantoms+n) >= limit.Value() {
			break
		}
		m.create(pool)
	}
	if m.slowToShrink {
		return
	}
	for _, claim := range active[min(want, len(active)):] {
		m.remove("nodeclaims", claim.Name)
		m.scaledDown++
	}
}

func (m *model) create(pool *karpv1.NodePool) (name string) {
	claim := pool.Spec.Template.DeepCopy().ToNodeClaim()
	claim.SetGroupVersionKind(live.ClaimKind)
	claim.Name, claim.CreationTimestamp, claim.Finalizers = fmt.Sprintf("%s-%04d", pool.Name, m.version), metav1.Now(), []string{karpv1.TerminationFinalizer}
	claim.Labels = map[string]string{karpv1.NodePoolLabelKey: pool.Name}
	claim.Annotations = map[string]string{
		karpv1.NodePoolHashAnnotationKey: pool.Annotations[karpv1.NodePoolHashAnnotationKey], karpv1.NodePoolHashVersionAnnotationKey: "v3",
	}
	m.put("nodeclaims", claim)
	return claim.Name
}

// disrupt begins to replace a node whatever the pool's budgets are by now, as Karpenter does once it has read them.
// It reports whether it did: the replacement must fit under the limit.
func (m *model) disrupt(name string) bool {
	pool, claims := m.pools()[0], m.claims()
	i := slices.IndexFunc(claims, func(c *karpv1.NodeClaim) bool { return c.Name == name && c.DeletionTimestamp == nil })
	if limit := pool.Spec.Limits["nodes"]; i < 0 || int64(len(claims)) >= limit.Value() {
		return false
	}
	claims[i].Status.Conditions = append(claims[i].Status.Conditions, status.Condition{Type: karpv1.ConditionTypeDisruptionReason, Status: metav1.ConditionTrue})
	m.put("nodeclaims", claims[i])
	m.disrupting, m.successor = name, m.create(pool)
	return true
}

// finishDisruption deletes the old claim a little after its successor has joined.
func (m *model) finishDisruption() {
	joined := slices.ContainsFunc(m.claims(), func(c *karpv1.NodeClaim) bool {
		return c.Name == m.successor && c.Status.NodeName != "" && time.Since(c.CreationTimestamp.Time) >= bootTime+3*time.Second
	})
	if joined && m.objects["nodeclaims"][m.disrupting] != nil {
		m.remove("nodeclaims", m.disrupting)
		m.disrupting, m.successor = "", ""
	}
}

func (m *model) boot(claim *karpv1.NodeClaim) {
	set := func(types ...string) {
		for _, t := range types {
			claim.Status.Conditions = append(claim.Status.Conditions, status.Condition{Type: t, Status: metav1.ConditionTrue, Reason: t})
		}
		m.put("nodeclaims", claim)
	}
	switch {
	case claim.Status.ProviderID == "" && m.mostPods > 0 && claim.Spec.Resources.Requests.Pods().Value() > m.mostPods:
		m.remove("nodeclaims", claim.Name)
	case claim.Status.ProviderID == "":
		claim.Status.ProviderID = "aws:///a/i-" + claim.Name
		m.instances = append(m.instances, provider.Instance{
			ID: "i-" + claim.Name, ProviderID: claim.Status.ProviderID, NodePool: claim.Labels[karpv1.NodePoolLabelKey],
			State: provider.InstanceRunning, Launched: time.Now(),
		})
		m.launched++
		set(karpv1.ConditionTypeLaunched)
	case !m.noJoins && time.Since(claim.CreationTimestamp.Time) >= bootTime:
		claim.Status.NodeName = "node-" + claim.Name
		m.addNode(claim.Status.NodeName, claim.Status.ProviderID, claim.Labels)
		if m.daemons {
			m.addDaemon(claim.Status.NodeName)
		}
		set(karpv1.ConditionTypeRegistered, karpv1.ConditionTypeInitialized)
		if m.drifting {
			set(karpv1.ConditionTypeDrifted)
		}
	}
}

func (m *model) addNode(name, providerID string, nodeLabels map[string]string) {
	m.put("nodes", &corev1.Node{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Node"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: nodeLabels}, Spec: corev1.NodeSpec{ProviderID: providerID},
		Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}},
	})
}

func (m *model) addDaemon(node string) {
	m.put("pods", &corev1.Pod{Spec: corev1.PodSpec{NodeName: node}, ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Name: "agent-" + node,
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "DaemonSet", Name: "agent", UID: "agent", Controller: new(true)}},
	}})
}

// workloadPods leaves out the daemons.
func (m *model) workloadPods() []*corev1.Pod {
	return slices.DeleteFunc(all[corev1.Pod](m.apiServer, "pods"), podutil.IsOwnedByDaemonSet)
}

func (m *model) evictPod(name string) error {
	pod := parse[corev1.Pod](m.objects["pods"][name])
	for _, budget := range all[policyv1.PodDisruptionBudget](m.apiServer, "poddisruptionbudgets") {
		unhealthy := len(pod.OwnerReferences) > 0 && m.faultOf(pod) != healthy && budget.Status.DesiredHealthy > 0 && budget.Status.CurrentHealthy >= budget.Status.DesiredHealthy
		if budget.Status.DisruptionsAllowed == 0 && !unhealthy && labels.SelectorFromSet(budget.Spec.Selector.MatchLabels).Matches(labels.Set(pod.Labels)) {
			return apierrors.NewTooManyRequests("its budget does not allow it", 0)
		}
	}
	if slices.Contains(m.alone, pod.Labels["app"]) {
		m.remove("pods", name)
		return nil
	}
	m.patch("pods", name, fmt.Sprintf(`{"metadata":{"uid":"%d"},"spec":{"nodeName":null}}`, m.version))
	return nil
}

func (m *model) terminate(claim *karpv1.NodeClaim) {
	drained := true
	for _, pod := range m.workloadPods() {
		if pod.Spec.NodeName != "" && pod.Spec.NodeName == claim.Status.NodeName {
			drained = pod.Annotations[karpv1.DoNotDisruptAnnotationKey] == "" && m.evictPod(pod.Name) == nil && drained
		}
	}
	if drained && time.Since(claim.DeletionTimestamp.Time) >= time.Second {
		// Like the GCP provider, it leaves a stopped instance behind.
		m.instances = slices.DeleteFunc(m.instances, func(i provider.Instance) bool {
			return i.ProviderID == claim.Status.ProviderID && i.State != provider.InstanceStopped
		})
		delete(m.objects["pods"], "agent-"+claim.Status.NodeName)
		delete(m.objects["nodes"], claim.Status.NodeName)
		delete(m.objects["nodeclaims"], claim.Name)
	}
}

// schedule puts each pod on a node of its own, one without taints if it can.
func (m *model) schedule() {
	taken := map[string]bool{}
	for _, claim := range m.claims() {
		taken[claim.Status.NodeName] = claim.DeletionTimestamp != nil
	}
	pods := m.workloadPods()
	for _, pod := range pods {
		taken[pod.Spec.NodeName] = true
	}
	for _, pod := range predicates.Filter(pods, func(p *corev1.Pod) bool { return p.Spec.NodeName == "" }) {
		free := predicates.Filter(m.nodes(), func(n *corev1.Node) bool {
			return !taken[n.Name] && !n.Spec.Unschedulable && !slices.Contains(n.Spec.Taints, DrainTaint)
		})
		if len(free) == 0 {
			m.stranded++
			return
		}
		node := slices.MinFunc(free, func(a, b *corev1.Node) int { return len(a.Spec.Taints) - len(b.Spec.Taints) })
		taken[node.Name] = true
		m.patch("pods", pod.Name, fmt.Sprintf(`{"spec":{"nodeName":%q}}`, node.Name))
	}
}

func (m *model) List(context.Context) ([]provider.Instance, error) {
	m.Lock()
	defer m.Unlock()
	if m.listError != nil {
		return nil, m.listError
	}
	return slices.Clone(m.instances), nil
}

func (m *model) Delete(_ context.Context, instances []provider.Instance) error {
	m.Lock()
	defer m.Unlock()
	m.instances = slices.DeleteFunc(m.instances, func(i provider.Instance) bool { return slices.Contains(instances, i) })
	return nil
}

func (m *model) BootScript(_ context.Context, instance provider.Instance) (string, error) {
	return m.scripts[instance.ID], nil
}

func (*model) DeleteLaunchTemplates(context.Context, string) ([]string, error) { return nil, nil }
