package live

import (
	"cmp"
	"fmt"
	"path"
	"strings"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	nodeutils "sigs.k8s.io/karpenter/pkg/utils/node"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// The reasons to replace a node, besides those that Karpenter gives in the Drifted condition.
const (
	// ReasonPoolHash and ReasonClassHash are Karpenter's words, for a stale hash that it has yet to notice.
	ReasonPoolHash  = "NodePoolDrifted"
	ReasonClassHash = "NodeClassDrift"
	// ReasonAnnotated is a Node with the annotation kops.k8s.io/needs-update.
	ReasonAnnotated = "NeedsUpdateAnnotation"
	// ReasonForced is a node that a forced rolling update has yet to reach.
	ReasonForced = "Forced"
	// ReasonNoNodeClaim is an instance that Karpenter has lost track of.
	ReasonNoNodeClaim = "NoNodeClaim"
	// ReasonScript and ReasonImage are what the cloud alone can tell.
	ReasonScript = "BootScriptChanged"
	ReasonImage  = "ImageChanged"
)

// strayAfter is how long a new instance may go without a claim that names it, as in the providers' own collectors.
const strayAfter = 3 * time.Minute

// Machine is one node. It has a Claim or an Instance, or both, and a Node once it has joined.
type Machine struct {
	Claim    *karpv1.NodeClaim
	Instance *provider.Instance
	Node     *corev1.Node
	// Reason says why it needs replacing, and is empty if it does not.
	Reason string
}

// ProviderID is empty until there is an instance.
func (m *Machine) ProviderID() string {
	if m.Instance != nil {
		return m.Instance.ProviderID
	}
	return m.Claim.Status.ProviderID
}

// ID is the instance's ID, or the claim's name until there is an instance.
func (m *Machine) ID() string {
	if id := m.ProviderID(); id != "" {
		return path.Base(id)
	}
	return m.Claim.Name
}

// String is the name that people know best.
func (m *Machine) String() string {
	switch {
	case m.Node != nil:
		return m.Node.Name
	case m.Claim != nil:
		return m.Claim.Name
	}
	return m.ID()
}

// PoolName names the NodePool that launched it.
func (m *Machine) PoolName() string {
	if m.Claim != nil {
		return m.Claim.Labels[karpv1.NodePoolLabelKey]
	}
	return m.Instance.NodePool
}

// Created is when it was asked for, or failing that launched.
func (m *Machine) Created() time.Time {
	if m.Claim != nil {
		return m.Claim.CreationTimestamp.Time
	}
	return m.Instance.Launched
}

// Ready reports whether it can take pods, and will go on doing so.
func (m *Machine) Ready() bool {
	return m.Alive() && m.Claim != nil && m.ClaimIs(karpv1.ConditionTypeInitialized) && NodeReady(m.Node)
}

// State is one word for the stage of its life.
func (m *Machine) State() string {
	switch {
	case !m.Alive():
		return string(provider.InstanceTerminating)
	case m.Instance != nil && (m.Claim == nil || m.Instance.State == provider.InstanceStopped):
		return string(m.Instance.State)
	case !m.ClaimIs(karpv1.ConditionTypeLaunched):
		return "Launching"
	case !m.ClaimIs(karpv1.ConditionTypeInitialized):
		return "Joining"
	case !NodeReady(m.Node):
		return "NotReady"
	}
	return "Ready"
}

// WhyNotReady says why a claim is not ready.
func (m *Machine) WhyNotReady() string {
	for _, stage := range []struct{ condition, text string }{
		{karpv1.ConditionTypeLaunched, "has not launched"},
		{karpv1.ConditionTypeRegistered, "has not joined the cluster"},
		{karpv1.ConditionTypeInitialized, "has joined but is not initialized"},
	} {
		if !m.ClaimIs(stage.condition) {
			return "NodeClaim " + m.Claim.Name + " " + stage.text + Detail(api.Condition(m.Claim.Status.Conditions, stage.condition))
		}
	}
	return fmt.Sprintf("node %s is not ready", m)
}

// ClaimIs reports whether a condition of the NodeClaim is true.
func (m *Machine) ClaimIs(conditionType string) bool {
	return api.ClaimIs(m.Claim, conditionType)
}

// Disrupted reports whether Karpenter has chosen to remove the machine, and may be launching its replacement.
func (m *Machine) Disrupted() bool { return m.ClaimIs(karpv1.ConditionTypeDisruptionReason) }

// MarkedForRemoval reports whether a machine with a claim is being deleted, or Karpenter has chosen to delete it next.
func (m *Machine) MarkedForRemoval() bool { return !m.Alive() || m.Disrupted() }

// Alive reports whether the deletion of neither the NodeClaim nor the instance has begun.
func (m *Machine) Alive() bool {
	return (m.Claim == nil || m.Claim.DeletionTimestamp == nil) &&
		(m.Instance == nil || m.Instance.State != provider.InstanceTerminating)
}

// Outdated reports whether it needs replacing.
func (m *Machine) Outdated() bool { return m.Reason != "" }

// Detail gives a condition's reason and message in brackets, or nothing if they add nothing.
func Detail(c status.Condition) string {
	switch {
	case c.Reason == "" || c.Reason == "AwaitingReconciliation":
		return ""
	case c.Message == "" || c.Message == c.Reason:
		return " (" + c.Reason + ")"
	}
	return " (" + c.Reason + ": " + strings.Join(strings.Fields(c.Message), " ") + ")"
}

// NodeReady reports whether there is a Node, and it is Ready.
func NodeReady(node *corev1.Node) bool {
	return node != nil && nodeutils.GetCondition(node, corev1.NodeReady).Status == corev1.ConditionTrue
}

func isStray(instance *provider.Instance, now time.Time) bool {
	return instance.State == provider.InstanceStopped ||
		instance.State != provider.InstanceTerminating && now.Sub(instance.Launched) > strayAfter
}

// claimReason compares the hashes as well, because a missing Drifted condition also means "not looked at yet".
func claimReason(claim *karpv1.NodeClaim, pool *Pool, classes map[string]*unstructured.Unstructured) string {
	if drifted := api.Condition(claim.Status.Conditions, karpv1.ConditionTypeDrifted); drifted.Status == metav1.ConditionTrue {
		return cmp.Or(drifted.Reason, karpv1.ConditionTypeDrifted)
	}
	if pool != nil && hashesDiffer(karpv1.NodePoolHashAnnotationKey, pool.Annotations, claim.Annotations) {
		return ReasonPoolHash
	}
	if ref := claim.Spec.NodeClassRef; ref != nil && classes[ref.Name] != nil {
		if key := karpv1.NodeClassLabelKey(ref.GroupKind()) + "-hash"; hashesDiffer(key, classes[ref.Name].GetAnnotations(), claim.Annotations) {
			return ReasonClassHash
		}
	}
	if claim.Annotations[api.ForcedAnnotation] != "" {
		return ReasonForced
	}
	return ""
}

// hashesDiffer follows Karpenter: hashes count only when both sides have one of the same version.
func hashesDiffer(key string, owner, claim map[string]string) bool {
	version := key + "-version"
	return owner[key] != "" && claim[key] != "" && owner[version] != "" && owner[version] == claim[version] && owner[key] != claim[key]
}

// InstancesOf returns the instances of the machines that have one.
func InstancesOf(machines []*Machine) []provider.Instance {
	var instances []provider.Instance
	for _, m := range machines {
		if m.Instance != nil {
			instances = append(instances, *m.Instance)
		}
	}
	return instances
}

// Alive returns the machines that are alive.
func Alive(machines []*Machine) []*Machine { return predicates.Filter(machines, (*Machine).Alive) }

// Outdated returns the machines that are out of date.
func Outdated(machines []*Machine) []*Machine {
	return predicates.Filter(machines, (*Machine).Outdated)
}

// ClaimNames returns the names of the machines' NodeClaims.
func ClaimNames(machines []*Machine) sets.Set[string] {
	names := sets.New[string]()
	for _, m := range machines {
		if m.Claim != nil {
			names.Insert(m.Claim.Name)
		}
	}
	return names
}

// Replaces names the NodeClaim that a rolling update launched this one to replace, if any.
func (m *Machine) Replaces() string {
	if m.Claim == nil {
		return ""
	}
	return m.Claim.Annotations[api.ReplacesAnnotation]
}

// Group is a Karpenter group as it runs.
type Group struct {
	Spec *kops.InstanceGroup
	// Pools and Class are the live objects. Either may be missing.
	Pools []*Pool
	Class *unstructured.Unstructured
	// Machines are sorted oldest first.
	Machines []*Machine
}

// Pool is a live NodePool.
type Pool struct {
	*karpv1.NodePool
	// Object is the same pool as the API server sent it.
	Object *unstructured.Unstructured
}

// Pool returns the group's pool of that name, or nil.
func (g *Group) Pool(name string) *Pool {
	pool, _ := lo.Find(g.Pools, func(p *Pool) bool { return p.Name == name })
	return pool
}

// MachinesOf returns the machines that have a NodeClaim of that pool.
func (g *Group) MachinesOf(pool string) []*Machine {
	return predicates.Filter(g.Machines, func(m *Machine) bool { return m.Claim != nil && m.PoolName() == pool })
}

// Claimed returns the machines whose NodeClaims have those names.
func (g *Group) Claimed(names sets.Set[string]) []*Machine {
	return predicates.Filter(g.Machines, func(m *Machine) bool { return m.Claim != nil && names.Has(m.Claim.Name) })
}

// Objects returns the group's live class and pools, without the changes that a run makes for a while.
func (g *Group) Objects() []*unstructured.Unstructured {
	var objects []*unstructured.Unstructured
	if g.Class != nil {
		objects = append(objects, g.Class)
	}
	for _, pool := range g.Pools {
		objects = append(objects, published.WithoutOverride(pool.Object))
	}
	return objects
}

// Sizes returns the fewest nodes that the group keeps, how many it wants now, and the most it may have.
// A group without a limit has a maximum of 0.
func (g *Group) Sizes() (minimum, target, maximum int) {
	maximum = int(lo.FromPtr(g.Spec.Spec.MaxSize))
	if len(g.Pools) == 0 {
		minimum = int(lo.FromPtr(g.Spec.Spec.MinSize))
		return minimum, max(minimum, len(predicates.Filter(g.Machines, (*Machine).Alive))), maximum
	}
	dynamic := false
	for _, pool := range g.Pools {
		if pool.Spec.Replicas == nil {
			dynamic = true
			target += len(predicates.Filter(g.MachinesOf(pool.Name), (*Machine).Alive))
			continue
		}
		minimum += pool.OwnReplicas()
		target += int(*pool.Spec.Replicas)
	}
	if !dynamic {
		maximum = minimum
	}
	return minimum, target, maximum
}

// OwnReplicas is the size of a static pool without any surge.
func (p *Pool) OwnReplicas() int { return published.Replicas(published.WithoutOverride(p.Object)) }

// Extra is how many of a static pool's replicas are there only until another zone's have come.
func (p *Pool) Extra() int { return lo.FromPtr(published.HoldOf(p)).Extra }

// LaunchHealth says, as the end of a sentence, that the pool's launches fail. It is empty if they do not.
func (p *Pool) LaunchHealth() string {
	if c := api.Condition(p.Status.Conditions, karpv1.ConditionTypeNodeRegistrationHealthy); c.Status == metav1.ConditionFalse {
		return ", and its recent launches have failed" + Detail(c)
	}
	return ""
}

// WhyNotReady says which claims are not ready, as the end of a sentence.
func (g *Group) WhyNotReady() string {
	var causes []string
	for _, m := range predicates.Filter(g.Machines, func(m *Machine) bool { return m.Alive() && !m.ClaimIs(karpv1.ConditionTypeInitialized) }) {
		causes = append(causes, m.WhyNotReady())
	}
	return words.Because("", causes)
}

// Lags reports whether a condition predates the object's last change.
func Lags(c status.Condition, object metav1.Object) bool {
	return c.ObservedGeneration != 0 && c.ObservedGeneration < object.GetGeneration()
}

// Pause returns who paused the group's live pools and when, or nil if they are not paused.
func (g *Group) Pause() *ops.Pause { return published.PauseOf(g.Objects()...) }
