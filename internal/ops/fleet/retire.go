package fleet

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kubectl/pkg/drain"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutil "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

const (
	// terminationTimeout is how long a cloud may take to be rid of an instance.
	terminationTimeout = 10 * time.Minute
	// evictionRetry is kOps's pause before it asks again to evict a protected pod.
	evictionRetry = 5 * time.Second
)

// DrainOptions says how nodes are emptied.
type DrainOptions struct {
	// Timeout is how long one step may wait for its nodes to drain. Zero is no limit.
	Timeout time.Duration
	// Overrule removes a node whose drain has timed out, pods and all, as --fail-on-drain-error=false does.
	Overrule bool
}

// DefaultDrainOptions has kOps's timeout, and protects every pod.
func DefaultDrainOptions() DrainOptions { return DrainOptions{Timeout: 15 * time.Minute} }

func (o DrainOptions) limit() time.Duration {
	if o.Timeout <= 0 {
		return forever
	}
	return o.Timeout
}

// drainError is a node that could not be emptied. Unlike other failures, it says nothing about the next group.
type drainError struct{ error }

func (e drainError) Unwrap() error { return e.error }

func asDrainError(err error) error {
	if isTimeout(err) {
		return drainError{err}
	}
	return err
}

// deleteClaims has Karpenter drain the members' nodes and delete their instances.
func (f *Fleet) deleteClaims(ctx context.Context, members []*Member) error {
	claimed := filter(members, func(m *Member) bool { return m.Claim != nil })
	return each(ctx, f.newProgress(f.cluster.Name), claimed, func(m *Member) error {
		if err := f.api.Delete(ctx, m.Claim.DeepCopy()); err != nil {
			return fmt.Errorf("deleting NodeClaim %s: %w", m.Claim.Name, err)
		}
		return nil
	})
}

func claimNames(members []*Member) sets.Set[string] {
	names := sets.New[string]()
	for _, m := range members {
		if m.Claim != nil {
			names.Insert(m.Claim.Name)
		}
	}
	return names
}

func (g *Group) claimed(names sets.Set[string]) []*Member {
	return filter(g.Members, func(m *Member) bool { return m.Claim != nil && names.Has(m.Claim.Name) })
}

// awaitGone waits until Karpenter has removed the members whose claims were deleted, and the cloud their instances.
func (s *session) awaitGone(ctx context.Context, members []*Member, o DrainOptions) error {
	names := claimNames(members)
	var stuck []obstacle
	wait := func() error {
		return s.watch(ctx, o.limit(), func(g *Group) (waitingFor string, err error) {
			left := g.claimed(names)
			stuck, err = s.drainHoldups(ctx, left)
			return because(brief(left, ", ")+" to go", stuck), err
		})
	}
	err := wait()
	if isTimeout(err) && o.Overrule {
		s.say("%v; deleting the pods all the same", err)
		pods := filter(stuck, func(o obstacle) bool { return o.pod != nil })
		if err = each(ctx, s.progress, pods, func(o obstacle) error { return s.api.Delete(ctx, o.pod.DeepCopy()) }); err == nil {
			err = wait()
		}
		if isTimeout(err) {
			s.say("%v; deleting the instances all the same", err)
			err = nil
		}
	}
	if isTimeout(err) {
		return drainError{fmt.Errorf("%w. Karpenter goes on draining", err)}
	}
	if err != nil {
		return err
	}
	// The GCP provider takes a stopped VM for a deleted one.
	return s.sweep(ctx, isOneOf(members))
}

// drainHoldups says for each member what its removal is waiting for.
func (s *session) drainHoldups(ctx context.Context, members []*Member) ([]obstacle, error) {
	if len(members) == 0 {
		return nil, nil
	}
	budgets, err := s.readBudgets(ctx)
	if err != nil {
		return nil, err
	}
	var holdups []obstacle
	for _, m := range members {
		found, err := s.obstacles(ctx, budgets, m.Node)
		if err == nil && len(found) == 0 {
			found, err = s.stillLeaving(ctx, m)
		}
		if err != nil {
			return nil, err
		}
		holdups = append(holdups, found...)
	}
	return holdups, nil
}

func (s *session) stillLeaving(ctx context.Context, m *Member) ([]obstacle, error) {
	pods, err := s.podsOn(ctx, m.Node)
	i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return podutil.IsWaitingEviction(pod, clock.RealClock{}) })
	switch {
	case m.claimIs(karpv1.ConditionTypeInstanceTerminating):
		return []obstacle{{text: "instance " + m.ID() + " is shutting down"}}, err
	case i >= 0:
		return []obstacle{{pods[i], fmt.Sprintf("pod %s has yet to leave node %s", client.ObjectKeyFromObject(pods[i]), m)}}, err
	}
	return []obstacle{{text: "Karpenter has yet to release NodeClaim " + m.Claim.Name +
		detail(findCondition(m.Claim.Status.Conditions, karpv1.ConditionTypeVolumesDetached))}}, err
}

func isOneOf(members []*Member) func(provider.Instance) bool {
	ids := sets.New[string]()
	for _, m := range members {
		ids.Insert(m.providerID())
	}
	return func(instance provider.Instance) bool { return ids.Has(instance.ProviderID) }
}

// sweep deletes the instances that match, until the cloud lists none.
func (s *session) sweep(ctx context.Context, matches func(provider.Instance) bool) error {
	return s.until(ctx, terminationTimeout, func() (string, error) {
		instances, err := s.instances.List(ctx)
		if err != nil {
			return "", permanent{err} // the client has retried
		}
		instances = filter(instances, matches)
		alive := filter(instances, func(i provider.Instance) bool { return i.State != provider.InstanceTerminating })
		if err := s.instances.Delete(ctx, alive); err != nil {
			return "", permanent{err}
		}
		ids := make([]string, len(instances))
		for i, instance := range instances {
			ids[i] = instance.ID
		}
		return because("the cloud to delete instances", ids), nil
	})
}

// drainNodes empties nodes that Karpenter will not, as kOps does.
func (s *session) drainNodes(ctx context.Context, members []*Member, o DrainOptions) error {
	for _, m := range members {
		if m.Node == nil {
			continue
		}
		s.say("draining node %s", m)
		if err := s.drainNode(ctx, m.Node, o); err != nil {
			if !o.Overrule || ctx.Err() != nil {
				return err
			}
			s.say("%v; going on all the same", err)
		}
	}
	return nil
}

func (s *session) drainNode(ctx context.Context, node *corev1.Node, o DrainOptions) error {
	helper := &drain.Helper{
		Ctx: ctx, Client: s.kube, Out: io.Discard, ErrOut: s.log, Timeout: o.Timeout, EvictErrorRetryDelay: evictionRetry,
		Force: true, GracePeriodSeconds: -1, IgnoreAllDaemonSets: true, DeleteEmptyDirData: true,
	}
	err := drain.RunCordonOrUncordon(helper, node.DeepCopy(), true)
	if err == nil {
		err = drain.RunNodeDrain(helper, node.Name)
	}
	if client.IgnoreNotFound(err) == nil {
		return nil
	}
	if budgets, readErr := s.readBudgets(ctx); readErr == nil {
		if found, _ := s.obstacles(ctx, budgets, node); len(found) > 0 {
			err = fmt.Errorf("%s: %w", brief(found, "; "), err)
		}
	}
	return drainError{fmt.Errorf("draining node %s: %w", node.Name, err)}
}

// retire drains the members and removes them, with no replacement of our making.
func (s *session) retire(ctx context.Context, members []*Member, o DrainOptions) error {
	if err := s.deleteClaims(ctx, members); err != nil {
		return err
	}
	if err := s.drainNodes(ctx, filter(members, func(m *Member) bool { return m.Claim == nil }), o); err != nil {
		return err
	}
	return s.awaitGone(ctx, members, o)
}
