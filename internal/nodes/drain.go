package nodes

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/retry"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"
	kubectldrain "k8s.io/kubectl/pkg/drain"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"
	podutil "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

const (
	// terminationTimeout is how long a cloud may take to be rid of an instance.
	terminationTimeout = 10 * time.Minute
	// evictionRetry is kOps's pause before it asks again to evict a protected pod.
	evictionRetry = 5 * time.Second
)

// Drainer empties the nodes of one group.
type Drainer struct {
	*live.Operation
	ops.DrainOptions
	// podTimeout is how long the successor of a lone pod may take to be ready. Zero is as long as a drain.
	podTimeout time.Duration
	// goOn drains a node although the successor of a lone pod has failed.
	goOn bool
	// rolledBack says that the nodes are those of a change that has been rolled back. No budget keeps a pod that fails on them.
	rolledBack bool
	// ignoresBudgets deletes the pods that may not be evicted, for a group that has no nodes to keep them.
	ignoresBudgets bool
	cordons        cordons
	// noSecond names the workloads for which a handover has found no room.
	noSecond []string
}

// drainError is a node that could not be emptied. Unlike other failures, it says nothing about the next group.
type drainError struct{ error }

func (e drainError) Unwrap() error { return e.error }

// asDrainError makes an Error of a timeout.
func asDrainError(err error) error {
	if progress.IsTimeout(err) {
		return drainError{err}
	}
	return err
}

// AwaitGone waits until Karpenter has removed the machines whose claims were deleted, and the cloud their instances.
func (d *Drainer) AwaitGone(ctx context.Context, machines []*live.Machine) error {
	names := live.ClaimNames(machines)
	var stuck []Obstacle
	wait := func() error {
		return d.Watch(ctx, d.Limit(), func(g *live.Group) (waitingFor string, err error) {
			left := g.Claimed(names)
			stuck, err = d.whyNotGone(ctx, left)
			for _, o := range stuck {
				if o.pod != nil && (d.ignoresBudgets || d.failsOnBadNode(o.pod)) {
					err = errors.Join(err, client.IgnoreNotFound(d.API.Delete(ctx, o.pod.DeepCopy())))
				}
			}
			return words.Because(words.Brief(left, ", ")+" to go", stuck), err
		})
	}
	err := wait()
	if progress.IsTimeout(err) && d.Overrule {
		d.Say("%v; deleting the pods all the same", err)
		pods := predicates.Filter(stuck, func(o Obstacle) bool { return o.pod != nil })
		if err = progress.Each(ctx, d.Reporter, pods, func(o Obstacle) error { return d.API.Delete(ctx, o.pod.DeepCopy()) }); err == nil {
			err = wait()
		}
		if progress.IsTimeout(err) {
			d.Say("%v; deleting the instances all the same", err)
			err = nil
		}
	}
	if progress.IsTimeout(err) {
		return drainError{fmt.Errorf("%w. Karpenter goes on draining", err)}
	}
	if err != nil {
		return err
	}
	// Karpenter's provider may release the claim of an instance that is only stopped, so that instance is deleted here.
	return d.Sweep(ctx, OneOf(machines))
}

// whyNotGone says for each machine what its removal is waiting for.
func (d *Drainer) whyNotGone(ctx context.Context, machines []*live.Machine) ([]Obstacle, error) {
	if len(machines) == 0 {
		return nil, nil
	}
	budgets, err := d.readBudgets(ctx)
	if err != nil {
		return nil, err
	}
	var causes []Obstacle
	for _, m := range machines {
		found, err := d.obstacles(ctx, budgets, m.Node)
		if err == nil && len(found) == 0 {
			found, err = d.stillLeaving(ctx, m)
		}
		if err != nil {
			return nil, err
		}
		causes = append(causes, found...)
	}
	return causes, nil
}

func (d *Drainer) stillLeaving(ctx context.Context, m *live.Machine) ([]Obstacle, error) {
	pods, err := d.API.PodsOn(ctx, m.Node)
	i := slices.IndexFunc(pods, func(pod *corev1.Pod) bool { return podutil.IsWaitingEviction(pod, clock.RealClock{}) })
	switch {
	case m.ClaimIs(karpv1.ConditionTypeInstanceTerminating):
		return []Obstacle{{text: "instance " + m.ID() + " is shutting down"}}, err
	case i >= 0:
		return []Obstacle{{pod: pods[i], text: fmt.Sprintf("pod %s has yet to leave node %s", client.ObjectKeyFromObject(pods[i]), m)}}, err
	}
	return []Obstacle{{text: "Karpenter has yet to release NodeClaim " + m.Claim.Name +
		live.Detail(api.Condition(m.Claim.Status.Conditions, karpv1.ConditionTypeVolumesDetached))}}, err
}

// OneOf matches the instances of those machines.
func OneOf(machines []*live.Machine) func(provider.Instance) bool {
	ids := sets.New[string]()
	for _, m := range machines {
		ids.Insert(m.ProviderID())
	}
	return func(instance provider.Instance) bool { return ids.Has(instance.ProviderID) }
}

// Sweep deletes the instances that match, until the cloud lists none.
func (d *Drainer) Sweep(ctx context.Context, matches func(provider.Instance) bool) error {
	return d.Until(ctx, terminationTimeout, func() (string, error) {
		instances, err := d.Launched.List(ctx)
		if err != nil {
			return "", progress.Permanent(err) // the client has retried
		}
		instances = predicates.Filter(instances, matches)
		alive := predicates.Filter(instances, provider.Instance.Alive)
		if err := live.MayWrite(ctx); err != nil {
			return "", err
		}
		if err := d.Launched.Delete(ctx, alive); err != nil {
			return "", progress.Permanent(err)
		}
		return words.Because("the cloud to delete instances", lo.Map(instances, func(i provider.Instance, _ int) string { return i.ID })), nil
	})
}

// DrainNodes empties nodes that Karpenter will not, as kOps does.
func (d *Drainer) DrainNodes(ctx context.Context, machines []*live.Machine) error {
	for _, m := range machines {
		if m.Node == nil {
			continue
		}
		d.Say("draining node %s", m)
		if err := d.drainNode(ctx, m.Node); err != nil {
			if !d.Overrule || ctx.Err() != nil {
				return err
			}
			d.Say("%v; going on all the same", err)
		}
	}
	return nil
}

func (d *Drainer) drainNode(ctx context.Context, node *corev1.Node) error {
	helper := &kubectldrain.Helper{
		Ctx: ctx, Client: d.API.Kube, Out: io.Discard, ErrOut: d, Timeout: d.Timeout, EvictErrorRetryDelay: evictionRetry,
		Force: true, GracePeriodSeconds: -1, IgnoreAllDaemonSets: true, DeleteEmptyDirData: true,
	}
	err := kubectldrain.RunCordonOrUncordon(helper, node.DeepCopy(), true)
	if err == nil {
		err = kubectldrain.RunNodeDrain(helper, node.Name)
	}
	if client.IgnoreNotFound(err) == nil {
		return nil
	}
	if found, _ := d.obstaclesOn(ctx, node); len(found) > 0 {
		err = fmt.Errorf("%s: %w", words.Brief(found, "; "), err)
	}
	return drainError{fmt.Errorf("draining node %s: %w", node.Name, err)}
}

// Retire drains the machines and removes them, with no replacement of our making.
func (d *Drainer) Retire(ctx context.Context, machines []*live.Machine) error {
	if err := d.handOver(ctx, machines, false); err != nil {
		return err
	}
	if err := d.DeleteClaims(ctx, machines); err != nil {
		return err
	}
	unclaimed := predicates.Filter(machines, func(m *live.Machine) bool { return m.Claim == nil })
	if err := d.DrainNodes(ctx, unclaimed); err != nil {
		return errors.Join(err, d.takeBack(ctx, unclaimed))
	}
	return d.AwaitGone(ctx, machines)
}

// Limit is the drain's timeout as a wait takes it.
func (d *Drainer) Limit() time.Duration {
	return lo.Ternary(d.Timeout <= 0, progress.Forever, d.Timeout)
}

// Write passes on what kubectl's drain has to say.
func (d *Drainer) Write(line []byte) (int, error) {
	d.Progress.Say(strings.TrimSpace(string(line)))
	return len(line), nil
}

// InSteps calls empty for a few of the remaining machines at a time, until none remains.
func (d *Drainer) InSteps(ctx context.Context, remaining func() ([]*live.Machine, error), empty func([]*live.Machine) error) (err error) {
	tainted := map[string]bool{}
	defer func() {
		if err != nil {
			err = errors.Join(err, d.untaint(ctx, tainted))
		}
	}()
	atOnce := 0
	for {
		var machines, next []*live.Machine
		err := d.Until(ctx, d.Limit(), func() (waitingFor string, err error) {
			if machines, err = remaining(); err != nil {
				return "", err
			}
			if d.Total = d.Done + len(machines); atOnce == 0 {
				atOnce = api.PaceOf(d.Cluster, d.Spec, len(machines)).AtOnce
			}
			// Those that are draining already come first, and those that never joined have nothing to drain.
			if next = predicates.Filter(machines, func(m *live.Machine) bool { return !m.Alive() || m.Node == nil }); len(next) > 0 {
				return "", nil
			}
			var blocked []Obstacle
			if next, blocked, err = d.Next(ctx, machines, atOnce, d.Limit()); len(next) > 0 {
				return "", nil
			}
			return words.Because("a node that can be drained", blocked), err
		})
		if err != nil || len(machines) == 0 {
			return err
		}
		for _, m := range machines {
			if m.Node != nil {
				tainted[m.Node.Name] = true
			}
		}
		if err := d.SetTaint(ctx, machines, DrainTaint, true); err != nil {
			return err
		}
		err = d.awaitFreed(ctx)
		if protected, is := errors.AsType[protectedError](err); is && protected.more {
			d.Say("%v; trying another node", err)
			continue
		} else if err != nil {
			return err
		}
		d.Say("emptying %s", words.Brief(next, ", "))
		if err := empty(next); err != nil {
			return err
		}
		d.Done += len(next)
		d.Say("emptied %s", words.Brief(next, ", "))
	}
}

// untaint lets the named nodes take pods again, even after an interrupt.
func (d *Drainer) untaint(ctx context.Context, names map[string]bool) error {
	ctx, cancel := live.CleanupContext(ctx)
	defer cancel()
	var machines []*live.Machine
	for name := range names {
		node := &corev1.Node{}
		if err := d.API.Get(ctx, client.ObjectKey{Name: name}, node); client.IgnoreNotFound(err) != nil {
			return fmt.Errorf("removing the taint %s: %w", DrainTaint.Key, err)
		}
		machines = append(machines, &live.Machine{Node: node})
	}
	return d.SetTaint(ctx, machines, DrainTaint, false)
}

// The taints that steer evicted pods away from the nodes that go next.
var (
	UpdateTaint = corev1.Taint{Key: api.UpdateTaint, Effect: corev1.TaintEffectPreferNoSchedule}
	DrainTaint  = corev1.Taint{Key: api.DrainingTaint, Effect: corev1.TaintEffectNoSchedule}
)

// SetTaint adds the taint to the machines' nodes, or removes it.
func (d *Drainer) SetTaint(ctx context.Context, machines []*live.Machine, taint corev1.Taint, want bool) error {
	matches := func(t corev1.Taint) bool { return t.MatchTaint(&taint) }
	return progress.Each(ctx, d.Reporter, predicates.Filter(machines, func(m *live.Machine) bool { return m.Node != nil }), func(m *live.Machine) error {
		before := m.Node.DeepCopy()
		return retry.RetryOnConflict(retry.DefaultRetry, func() error {
			if slices.ContainsFunc(before.Spec.Taints, matches) == want {
				return nil
			}
			node := before.DeepCopy()
			if node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, matches); want {
				node.Spec.Taints = append(node.Spec.Taints, taint)
			}
			err := d.API.Patch(ctx, node, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
			if apierrors.IsConflict(err) {
				before = &corev1.Node{}
				if err := d.API.Get(ctx, client.ObjectKeyFromObject(m.Node), before); err != nil {
					return err
				}
			}
			return err
		})
	})
}

func newDrainer(f *live.Fleet, spec *kops.InstanceGroup, o ops.DrainOptions) *Drainer {
	return &Drainer{Operation: f.Begin(spec), DrainOptions: o}
}
