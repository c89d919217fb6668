package nodes

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/samber/lo"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

func TestALonePodHasNoGap(t *testing.T) {
	for _, size := range []string{static, dynamic} {
		inWorld(t, size, "", func(w *world) {
			w.deployAlone("", "a", "b", "c")
			w.drift()
			w.expect(w.roll())
			w.expectSaid("starting a second pod of Deployment shop/a, before the only one goes")
			w.expectAtRest(0)
			w.expectNoGap()
		})
	}
}

func TestAGapThatCannotBeHelpedIsNamed(t *testing.T) {
	for _, c := range []struct{ size, rollingUpdate, strategy, said string }{
		{static, "", "type: Recreate", "Deployment shop/a will have no ready pod for a while: its strategy is Recreate"},
		{static, "", "rollingUpdate: {maxSurge: 0}", "its maxSurge is 0"},
		{staticMax, "maxUnavailable: 1", "", "as there is no room for a second"},
	} {
		inWorld(t, c.size, c.rollingUpdate, func(w *world) {
			w.deployAlone(c.strategy, "a")
			w.drift()
			w.expect(w.roll(func(o *ops.RollOptions) { o.ValidationTimeout = time.Minute }))
			w.expectSaid(c.said)
			w.expectAtRest(0)
		})
	}
}

func TestALonePodStaysIfItsSuccessorCrashesWhereverTheRunIsKilled(t *testing.T) {
	for _, size := range []string{static, dynamic} {
		for n, stopped := 1, true; stopped; n++ {
			inWorld(t, size, "", func(w *world) {
				w.deployAlone("", "b")
				w.badImage("b", crashes)
				stopped = w.stopAfter(n, true, func(ctx context.Context, f *live.Fleet) error { return unlessBadNodes(roll(ctx, f, w.options())) })
				w.expect(w.roll(), "Deployment shop/b ", "pod b-", "has crashed")
				if size == static {
					// In a dynamic pool the new node is left to a rerun, or to consolidation.
					w.expectAtRest(3)
				}
				time.Sleep(time.Second)
				w.expectNoGap()
			})
		}
	}
}

func unlessBadNodes(err error) error {
	return lo.Ternary(errors.As(err, new(*BadNodesError)), nil, err)
}
