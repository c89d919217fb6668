package rolling

import (
	"context"
	"errors"
	"time"

	"github.com/kops-karpenter/kops-karpenter/internal/ops/fleet"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/validate"
)

// scriptInterval outlasts the time between an update's writes of a group's nodeup config and of its script.
const scriptInterval = time.Minute

// watchJoins is Watch, for new nodes. It ends early once the published script has twice been one that no node can join from,
// as after an update that was killed.
func (r *roller) watchJoins(ctx context.Context, timeout time.Duration, check func(*fleet.Group) (string, error)) error {
	checked, broken := time.Now(), false
	return r.Watch(ctx, timeout, func(g *fleet.Group) (string, error) {
		awaited, err := check(g)
		if awaited == "" || err != nil || time.Since(checked) < scriptInterval {
			return awaited, err
		}
		checked = time.Now()
		problems, err := validate.Script(ctx, r.Fleet, g)
		if len(problems) > 0 && broken {
			return "", progress.Permanent(errors.New(problems[0].String()))
		}
		broken = len(problems) > 0
		return awaited, err
	})
}
