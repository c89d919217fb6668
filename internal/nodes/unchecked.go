package nodes

import (
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/kops/pkg/predicates"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

func unchecked(m *live.Machine) bool { return m.Claim.Annotations[api.UncheckedAnnotation] != "" }

// markUnchecked records the last step's workloads on its new claims. Without that, each rerun would take the pods
// that the step broke for ones that were broken already, and replace one more node.
func (r *roller) markUnchecked(ctx context.Context, fresh []*live.Machine) error {
	record, err := r.last.watch.Record()
	if err != nil {
		return err
	}
	// Karpenter copies a claim's annotations to a Node that has yet to register.
	err = annotate(ctx, r.Fleet, predicates.Filter(fresh, func(m *live.Machine) bool { return m.Ready() && !unchecked(m) }), api.UncheckedAnnotation, &record)
	if apierrors.IsInvalid(err) {
		// Thousands of workloads do not fit in an annotation, and this run still watches them.
		return nil
	}
	return err
}

func (r *roller) clearUnchecked(ctx context.Context) error {
	group, err := r.Look(ctx)
	if err != nil {
		return err
	}
	return annotate(ctx, r.Fleet, predicates.Filter(group.Machines, unchecked), api.UncheckedAnnotation, nil)
}

// inheritUnchecked takes up the last step of an earlier run that stopped before that step had passed.
func (r *roller) inheritUnchecked(ctx context.Context) error {
	group, err := r.Look(ctx)
	if err != nil {
		return err
	}
	var fresh []*live.Machine
	for _, m := range group.Machines {
		if m.Outdated() {
			// The spec has changed since the steps that made the older nodes.
			fresh = nil
		} else if m.Alive() && unchecked(m) {
			fresh = append(fresh, m)
		}
	}
	if len(fresh) == 0 {
		return nil
	}
	newest := fresh[len(fresh)-1].Claim
	watch, err := resumeWatch(r.Fleet, newest.Annotations[api.UncheckedAnnotation])
	if err != nil {
		return fmt.Errorf("the annotation %s of NodeClaim %s cannot be read, so remove it: %w", api.UncheckedAnnotation, newest.Name, err)
	}
	r.Say("an earlier run stopped before its step to %s had passed, so that is checked first", words.Brief(fresh, ", "))
	r.last = &moved{earlier: live.ClaimNames(group.Machines).Difference(live.ClaimNames(fresh)), watch: watch, inherited: true}
	return nil
}

// annotate sets an annotation of the machines' claims, or removes it if the value is nil.
func annotate(ctx context.Context, f *live.Fleet, machines []*live.Machine, key string, value *string) error {
	data, err := json.Marshal(map[string]any{"metadata": map[string]any{"annotations": map[string]*string{key: value}}})
	if err != nil {
		return err
	}
	return progress.Each(ctx, f.Reporter(), machines, func(m *live.Machine) error {
		return f.API.Patch(ctx, m.Claim.DeepCopy(), client.RawPatch(types.MergePatchType, data))
	})
}
