package live

import (
	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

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
func (p *Pool) OwnReplicas() int {
	replicas, _, _ := unstructured.NestedInt64(published.WithoutOverride(p.Object).Object, "spec", "replicas")
	return int(replicas)
}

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
