package nodes

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/pkg/validation"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// validationInterval is kOps's pause between two validations of a rolling update that pass.
const validationInterval = 10 * time.Second

// Validate validates until enough validations have passed or the time is up, and returns the last.
func Validate(ctx context.Context, f *live.Fleet, o ops.ValidateOptions) (*validation.ValidationCluster, error) {
	return repeat(ctx, f.Reporter(), o, o.Interval, func() (*validation.ValidationCluster, error) {
		return validateCluster(ctx, f, o)
	})
}

// repeat pauses for retry after a validation that failed.
func repeat(ctx context.Context, p *progress.Reporter, wait ops.ValidateOptions, retry time.Duration, validate func() (*validation.ValidationCluster, error)) (*validation.ValidationCluster, error) {
	deadline := time.Now().Add(wait.Wait)
	for passed := 0; ; {
		result, err := validate()
		pause := min(retry, time.Until(deadline))
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case err == nil && len(result.Failures) == 0:
			if passed++; passed >= wait.Count {
				return result, nil
			}
			pause = wait.Interval
			p.Say("validated %d of %d times; checking again in %s", passed, wait.Count, pause)
		case !time.Now().Before(deadline) || errors.Is(err, live.ErrCloudOnly):
			return result, err
		case err != nil:
			passed = 0
			p.WaitingFor("an error to pass: " + err.Error())
		default:
			passed = 0
			p.WaitingFor(invalidity(result))
		}
		if err := progress.Sleep(ctx, pause); err != nil {
			return nil, err
		}
	}
}

func invalidity(result *validation.ValidationCluster) string {
	messages := lo.Map(result.Failures, func(failure *validation.ValidationError, _ int) string { return failure.Message })
	slices.Sort(messages)
	return words.Because("the cluster to validate", messages)
}

// AwaitValid waits until the cluster has passed validation count times in a row. By kOps's rule, the failures of other
// worker groups do not count. Nor do the pods on the excused nodes.
func AwaitValid(ctx context.Context, op *live.Operation, timeout time.Duration, count int, excused sets.Set[string]) error {
	if count <= 0 {
		return nil
	}
	o := ops.ValidateOptions{FilterPods: func(pod *corev1.Pod) bool { return !excused.Has(pod.Spec.NodeName) }, Wait: timeout, Count: count, Interval: validationInterval}
	result, err := repeat(ctx, op.Reporter, o, validationInterval/2, func() (*validation.ValidationCluster, error) {
		result, err := validate(ctx, op.Fleet, o, func(g *kops.InstanceGroup) bool { return g == op.Spec })
		if err == nil {
			result.Failures = predicates.Filter(result.Failures, func(e *validation.ValidationError) bool {
				return e.Kind != kindPause && (e.InstanceGroup == nil || e.InstanceGroup == op.Spec || e.InstanceGroup.IsControlPlane())
			})
		}
		return result, err
	})
	if err == nil && len(result.Failures) > 0 {
		return progress.TimeoutError{Timeout: timeout, WaitingFor: invalidity(result)}
	}
	return err
}
