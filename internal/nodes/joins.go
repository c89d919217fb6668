package nodes

import (
	"context"
	"errors"
	"time"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
)

// scriptInterval outlasts the time between an update's writes of a group's nodeup config and of its script.
const scriptInterval = time.Minute

// watchJoins is Watch, for new nodes. It ends early once the published script has twice been one that no node can join from,
// as after an update that was killed.
func (r *roller) watchJoins(ctx context.Context, timeout time.Duration, check func(*live.Group) (string, error)) error {
	checked, broken := time.Now(), false
	return r.Watch(ctx, timeout, func(g *live.Group) (string, error) {
		awaited, err := check(g)
		if awaited == "" || err != nil || time.Since(checked) < scriptInterval {
			return awaited, err
		}
		checked = time.Now()
		problems, err := scriptProblems(ctx, r.Fleet, g)
		if len(problems) > 0 && broken {
			return "", progress.Permanent(errors.New(problems[0].String()))
		}
		broken = len(problems) > 0
		return awaited, err
	})
}
