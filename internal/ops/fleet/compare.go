package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/spec/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
	"github.com/kops-karpenter/kops-karpenter/internal/update/admission"
)

// settleTime is how long Karpenter is given to look for drift after an object has changed. Nothing shows that it has.
const settleTime = 10 * time.Second

// problem is something wrong with one object.
type problem struct{ kind, name, message string }

func (p problem) String() string { return p.message }

func problemWith(object *unstructured.Unstructured, format string, args ...any) problem {
	kind, name := object.GetKind(), object.GetName()
	return problem{kind, name, kind + " " + name + " " + fmt.Sprintf(format, args...)}
}

// expected is what the state store says that the cluster should hold.
type expected struct {
	manifest *published.Manifest
	// defaults knows the cluster's own CRDs, which on GCE need not be the published ones.
	defaults *admission.Validator
}

func (f *Fleet) readExpected(ctx context.Context) (*expected, error) {
	manifest, err := published.ReadManifest(ctx, f.base)
	if err != nil {
		return nil, err
	}
	var crds []*unstructured.Unstructured
	if f.api != nil && len(manifest.Groups) > 0 {
		for _, kind := range []schema.GroupVersionKind{poolKind, classKinds[f.cluster.GetCloudProvider()]} {
			resource, _ := meta.UnsafeGuessKindToResource(kind)
			crd, err := f.getObject(ctx, crdKind, resource.GroupResource().String())
			if err != nil {
				return nil, err
			}
			if crd != nil {
				crds = append(crds, crd)
			}
		}
	}
	defaults, err := admission.New(crds)
	if err != nil {
		return nil, fmt.Errorf("reading the cluster's CRDs: %w", err)
	}
	return &expected{manifest: manifest, defaults: defaults}, nil
}

// objects returns the group's live class and pools, without the changes that a run makes for a while.
func (g *Group) objects() []*unstructured.Unstructured {
	var objects []*unstructured.Unstructured
	if g.Class != nil {
		objects = append(objects, g.Class)
	}
	for _, pool := range g.Pools {
		objects = append(objects, pool.resting())
	}
	return objects
}

// differences compares a group's live objects with the published ones.
func (e *expected) differences(g *Group) []problem {
	var wanted []*unstructured.Unstructured
	if group := e.manifest.Groups[g.Spec.Name]; group != nil {
		wanted = group.Objects()
	}
	var problems []problem
	have := g.objects()
	for _, want := range wanted {
		i := slices.IndexFunc(have, func(o *unstructured.Unstructured) bool {
			return o.GetKind() == want.GetKind() && o.GetName() == want.GetName()
		})
		if i < 0 {
			problems = append(problems, problemWith(want, "is published, but the cluster does not have it"))
			continue
		}
		if fields := fieldpath.Differences("spec", e.defaults.Default(want).Object["spec"], have[i].Object["spec"]); len(fields) > 0 {
			problems = append(problems, problemWith(want, "differs from the published one in %s", brief(fields, ", ")))
		}
		have = slices.Delete(have, i, i+1)
	}
	for _, extra := range have {
		problems = append(problems, problemWith(extra, "is in the cluster, but is not published"))
	}
	return problems
}

// unready lists the group's objects that Karpenter has not found Ready as they now are.
func (g *Group) unready() []problem {
	var problems []problem
	for _, object := range g.objects() {
		var conditions []status.Condition
		raw, _, _ := unstructured.NestedFieldNoCopy(object.Object, "status", "conditions")
		_ = decode(raw, &conditions) // unreadable conditions are not Ready
		ready := findCondition(conditions, status.ConditionReady)
		switch {
		case object.GetDeletionTimestamp() != nil:
			problems = append(problems, problemWith(object, "is being deleted"))
		case ready.Status == "":
			problems = append(problems, problemWith(object, "is not Ready: Karpenter has not looked at it"))
		case ready.Status != metav1.ConditionTrue:
			problems = append(problems, problemWith(object, "is not Ready%s", detail(rootCause(conditions, ready))))
		case lags(ready, object):
			problems = append(problems, problemWith(object, "is not Ready: Karpenter has not looked at its last change"))
		}
	}
	return problems
}

// lags reports whether a condition predates the object's last change.
func lags(c status.Condition, object metav1.Object) bool {
	return c.ObservedGeneration != 0 && c.ObservedGeneration < object.GetGeneration()
}

// rootCause finds the condition that Ready only names.
func rootCause(conditions []status.Condition, ready status.Condition) status.Condition {
	for _, c := range conditions {
		if c.Status == metav1.ConditionFalse && c.Type != ready.Type && strings.Contains(ready.Message, c.Type+"=") {
			return c
		}
	}
	return ready
}

// lastWritten is when the addon last changed one of the group's objects.
func (g *Group) lastWritten() time.Time {
	var last time.Time
	for _, object := range g.objects() {
		for _, entry := range object.GetManagedFields() {
			if entry.Operation == metav1.ManagedFieldsOperationApply && entry.Time != nil && entry.Time.After(last) {
				last = entry.Time.Time
			}
		}
	}
	return last
}

// WaitPublished waits until the cluster holds what was published for those Karpenter groups, or for all if none
// is named, and Karpenter has found it Ready and had time to look for drift.
func (f *Fleet) WaitPublished(ctx context.Context, timeout time.Duration, names ...string) error {
	if f.api == nil {
		return errCloudOnly
	}
	specs := filter(f.groups, func(g *kops.InstanceGroup) bool {
		return isKarpenter(g) && (len(names) == 0 || slices.Contains(names, g.Name))
	})
	if len(specs) == 0 {
		return nil
	}
	p := f.newProgress(f.cluster.Name)
	var written time.Time
	err := p.until(ctx, timeout, func() (string, error) {
		want, err := f.readExpected(ctx)
		if err != nil {
			return "", err
		}
		state, err := f.readObjects(ctx)
		if err != nil {
			return "", err
		}
		groups := join(f.groups, state, nil, time.Now()).Groups
		var problems []problem
		for _, spec := range specs {
			group := groups[spec.Name]
			problems = slices.Concat(problems, want.differences(group), group.unready())
			if last := group.lastWritten(); last.After(written) {
				written = last
			}
		}
		return because("the cluster to hold what was published", problems), nil
	})
	if isTimeout(err) {
		return fmt.Errorf("%w. The log of kops-channels shows why an object is not applied; an edit made in the cluster must be undone there", err)
	}
	if err != nil {
		return err
	}
	if left := min(settleTime-time.Since(written), settleTime); !written.IsZero() && left > 0 {
		p.say("waiting %s for Karpenter to look for drift", left.Round(time.Second))
		return sleep(ctx, left)
	}
	return nil
}
