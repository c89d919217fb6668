package forecast

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"
)

// play is a change, as the steps of all its groups.
type play struct {
	*model
	cluster *kops.Cluster
	steps   []step
}

// manyNodes is how many nodes a change must drain to count as large. Karpenter's scheduler is then no longer asked at each turn,
// and a dynamic pool is taken to replace a node by its twin wherever it still can, or if the change widens it, by the cheapest node that holds its pods.
const manyNodes = 40

// manner is how one run plays a change.
type manner struct {
	stance
	order
	pick
	// turns is as inTurns takes it.
	turns  int
	random *rand.Rand
}

// order is how the pods of a turn come to kube-scheduler.
type order int

const (
	// unluckily is the hardest on the pods for which nothing more can be launched: they come last, and the smallest first.
	unluckily order = iota
	// together leaves a node's pods together on its successor, and takes the largest of the rest first.
	together
	largest
	smallest
	shuffle
)

// outcome is a change that has been played.
type outcome struct {
	*simulation
	order
	large bool
	// successors holds the node that replaces each, where one does whatever the pods need.
	successors map[*node]*placement
	// launchesAhead holds the nodes for whose pods Karpenter launches while they still run.
	launchesAhead sets.Set[*node]
	// withoutNode holds the pods that the change leaves without a node, by the group that they ran in.
	withoutNode map[string][]*podInfo
	// unreplaced holds the ordinary groups whose new nodes could not be made up.
	unreplaced sets.Set[string]
}

func (p *play) run(ctx context.Context, how manner) (*outcome, error) {
	s, waiting := p.simulate(how.stance)
	s.pick, s.random = how.pick, how.random
	o := &outcome{
		simulation: s, order: how.order, large: len(oldNodes(p.steps)) > manyNodes, successors: map[*node]*placement{},
		launchesAhead: sets.New[*node](), withoutNode: map[string][]*podInfo{}, unreplaced: sets.New[string](),
	}
	var left, stuck []*podInfo
	var err error
	if how.stance == cautious {
		// Pods that wait already get what they can first. The rest take any room that the change makes.
		if waiting, err = s.settle(ctx, waiting); err != nil {
			return nil, err
		}
		stuck = waiting
	}
	steps := p.steps
	if how.random != nil {
		steps = shuffled(how.random, steps)
	}
	turns := inTurns(steps, how.turns)
	for i, turn := range turns {
		var drained []*podInfo
		for _, st := range turn {
			if st.old != nil {
				drained = append(drained, s.drain(s.placements[st.old])...)
			}
			o.replace(ctx, p.cluster, st)
		}
		if err := o.launchAhead(ctx, drained); err != nil {
			return nil, err
		}
		// In a large change, the pods that find no node wait for a full batch, and those that even this leaves over for the end.
		last := i == len(turns)-1
		if !o.large || last {
			drained, stuck = slices.Concat(stuck, drained), nil
			// A node that has gone may have freed a zone, or a part of a limit.
			clear(s.unlaunchable)
		}
		if left = append(left, o.land(ctx, drained)...); !o.large || last || len(left) >= maxBatch {
			if left, err = s.settle(ctx, left); err != nil {
				return nil, err
			}
			stuck, left = slices.Concat(stuck, left), nil
		}
	}
	o.blame(stuck, waiting)
	return o, o.refillBuffers(ctx)
}

// blame notes the pods that the change has left without a node.
func (o *outcome) blame(left, waiting []*podInfo) {
	// A workload is no worse off if one of its pods took the place of another.
	gained := lo.CountValuesBy(lo.Without(waiting, o.unplaced(waiting)...), func(pod *podInfo) workload { return pod.workload })
	for _, pod := range slices.SortedFunc(slices.Values(left), byName) {
		if from := o.origin[pod]; from != nil {
			if gained[pod.workload]--; gained[pod.workload] < 0 {
				o.withoutNode[from.group] = append(o.withoutNode[from.group], pod)
			}
		}
	}
}

// refillBuffers launches what Karpenter would to keep the room of CapacityBuffers, and charges it to the group that launches it.
func (o *outcome) refillBuffers(ctx context.Context) error {
	if o.random != nil {
		return nil
	}
	before := len(o.launched)
	_, err := o.settle(ctx, o.buffered)
	for _, n := range o.launched[before:] {
		n.launch.cause = n.group
	}
	return err
}

// replace launches the node that a step brings, if it brings one.
func (o *outcome) replace(ctx context.Context, cluster *kops.Cluster, st step) {
	var n *node
	switch rolled := st.group.Rolled || st.group.AwaitsRollingUpdate; {
	case st.pool != nil:
		if n = o.staticNode(ctx, st.pool, st.old); n != nil && st.old != nil && !rolled {
			o.launchesAhead.Insert(st.old)
		}
	case st.like != nil:
		if n = o.ordinaryNode(ctx, cluster, st.group.Ordinary, st.like); n == nil {
			o.unreplaced.Insert(st.group.Name)
		}
	case o.large && (o.stance == cautious || o.order == together):
		if n = o.twinNode(ctx, st.old); n != nil && st.group.Widens {
			n = cmp.Or(o.surgeNode(ctx, st.old), n)
		}
	case o.large:
	case !rolled && o.pools[st.old.poolName()] != nil && !o.pools[st.old.poolName()].isStatic():
		o.launchesAhead.Insert(st.old)
	case rolled && !st.group.DrainsFirst && o.stance == cautious:
		// The hopeful runs do without, as a rolling update does at the pool's limit.
		n = o.surgeNode(ctx, st.old)
	}
	if n != nil {
		n.launch.cause = st.group.Name
		o.successors[st.old] = o.start(n)
	}
}

// launchAhead launches what Karpenter does while the pods still run on a node that waits for its replacement. It takes their
// preferences for rules, so it launches nodes that kube-scheduler would do without. It does so for a static pool's pods too,
// in any dynamic pool that takes them.
func (o *outcome) launchAhead(ctx context.Context, pods []*podInfo) error {
	if o.large || o.order != unluckily {
		return nil
	}
	pods = predicates.Filter(pods, func(pod *podInfo) bool { return o.launchesAhead.Has(o.origin[pod]) && o.looksAt(ctx, pod) })
	if !slices.ContainsFunc(pods, func(pod *podInfo) bool { return o.canGrow(ctx, pod) }) {
		return nil
	}
	_, err := o.provision(ctx, pods, true)
	for _, pod := range pods {
		o.unbind(pod, o.nodeOf(pod))
	}
	return err
}

// land places the pods of a turn on the nodes that are there, and returns the rest.
func (o *outcome) land(ctx context.Context, pods []*podInfo) []*podInfo {
	switch pods = largestFirst(pods); o.order {
	case unluckily:
		growing, captive := lo.FilterReject(pods, func(pod *podInfo, _ int) bool { return o.canGrow(ctx, pod) })
		slices.SortStableFunc(captive, bySize)
		pods = append(growing, captive...)
	case together:
		pods = o.placeOn(pods, func(pod *podInfo) *placement { return lo.Ternary(pod.home == nil, nil, o.successors[pod.home]) })
	case smallest:
		slices.SortStableFunc(pods, bySize)
	case shuffle:
		pods = shuffled(o.random, pods)
		if o.random.IntN(2) == 0 {
			// A pod does not wait for the rest before it preempts.
			var left []*podInfo
			for _, pod := range pods {
				if len(o.place([]*podInfo{pod})) > 0 {
					left = append(append(left, pod), predicates.Filter(o.preempt(pod, o.present), comesBack)...)
				}
			}
			return lo.Uniq(o.unplaced(left))
		}
	}
	return o.place(pods)
}
