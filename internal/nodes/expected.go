package nodes

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/awslabs/operatorpkg/status"
	"github.com/samber/lo"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

// settleTime is how long Karpenter is given to look for drift after an object has changed. Nothing shows that it has.
const settleTime = 10 * time.Second

// kindPause is the kind of problem that a killed "pause cluster" leaves: the live pool is paused, and the published one is not.
// It says nothing about the nodes' health.
const kindPause = "Pause"

// Problem is something wrong with one object.
type Problem struct{ kind, name, message string }

func (p Problem) String() string { return p.message }

func problemWith(object *unstructured.Unstructured, format string, args ...any) Problem {
	kind, name := object.GetKind(), object.GetName()
	return Problem{kind, name, kind + " " + name + " " + fmt.Sprintf(format, args...)}
}

// Expected is what the state store says that the cluster should hold.
type Expected struct {
	Manifest *published.Manifest
	// defaults knows the cluster's own CRDs, which need not be the published ones.
	defaults addon.Schemas
}

// ReadExpected reads the published addon and the cluster's CRDs.
func ReadExpected(ctx context.Context, f *live.Fleet) (*Expected, error) {
	manifest, err := published.ReadManifest(ctx, f.Base)
	if err != nil {
		return nil, err
	}
	var crds []*unstructured.Unstructured
	if f.API != nil && f.Driver != nil && len(manifest.Groups) > 0 {
		read := func(kind schema.GroupVersionKind, _ int) func() (*unstructured.Unstructured, error) {
			return progress.Start(func() (*unstructured.Unstructured, error) { return f.API.Object(ctx, live.CRDKind, live.CRDName(kind)) })
		}
		for _, answer := range lo.Map([]schema.GroupVersionKind{live.PoolKind, f.Driver.NodeClassKind()}, read) {
			crd, err := answer()
			if err != nil {
				return nil, err
			}
			if crd != nil {
				crds = append(crds, crd)
			}
		}
	}
	defaults, err := addon.NewSchemas(crds)
	if err != nil {
		return nil, fmt.Errorf("reading the cluster's CRDs: %w", err)
	}
	return &Expected{Manifest: manifest, defaults: defaults}, nil
}

// Differences compares a group's live objects with the published ones.
func (e *Expected) Differences(g *live.Group) []Problem { return e.differences(g, "spec") }

// differences looks only at those fields of the pools that are below a path.
func (e *Expected) differences(g *live.Group, poolPath string) (problems []Problem) {
	var wanted []*unstructured.Unstructured
	for _, want := range cmp.Or(e.Manifest.Groups[g.Spec.Name], &published.Group{}).Objects() {
		want = published.WithoutOverride(want)
		// The live pool may be paused while the published one is not. That is reported once, and not again as a difference in the budgets.
		if pool := g.Pool(want.GetName()); pool != nil && want.GetKind() == api.KindNodePool && published.PauseOf(pool) != nil && published.PauseOf(want) == nil {
			want = want.DeepCopy()
			if published.SetPause(want, published.PauseOf(pool)); poolPath == "spec" {
				problem := problemWith(want, `was %s in the cluster, but not in the state store: run "pause cluster" or "resume cluster" again`, published.PauseOf(pool))
				problem.kind = kindPause
				problems = append(problems, problem)
			}
		}
		wanted = append(wanted, want)
	}
	for _, c := range live.Compare(wanted, g.Objects(), e.defaults.SpecOf) {
		fields := predicates.Filter(c.Fields, func(field string) bool {
			return c.Live.GetKind() != api.KindNodePool || strings.HasPrefix(field, poolPath)
		})
		switch {
		case c.Live == nil:
			problems = append(problems, problemWith(c.Published, "is published, but the cluster does not have it"))
		case c.Published == nil:
			problems = append(problems, problemWith(c.Live, "is in the cluster, but is not published"))
		case len(fields) > 0:
			problems = append(problems, problemWith(c.Published, "differs from the published one in %s", words.Brief(fields, ", ")))
		}
	}
	return problems
}

// Changed returns the group's pools, live or else published, that a run has changed and not put back.
func (e *Expected) Changed(g *live.Group) []*unstructured.Unstructured {
	changed := lo.FilterMap(g.Pools, func(pool *live.Pool, _ int) (*unstructured.Unstructured, bool) {
		return pool.Object, published.Overridden(pool.Object)
	})
	if stored := e.Manifest.Groups[g.Spec.Name]; stored != nil && len(changed) == 0 {
		return predicates.Filter(stored.NodePools, published.Overridden)
	}
	return changed
}

// LeftChanged lists the pools that a killed run has not put back.
func (e *Expected) LeftChanged(ctx context.Context, f *live.Fleet, g *live.Group) ([]Problem, error) {
	changed := e.Changed(g)
	if len(changed) == 0 {
		return nil, nil
	}
	locked, err := live.Leases(ctx, f.API)
	if err != nil || locked[g.Spec.Name].After(time.Now()) {
		return nil, err
	}
	var problems []Problem
	for _, pool := range changed {
		fields := fieldpath.Differences("spec", published.WithoutOverride(pool).Object["spec"], pool.Object["spec"])
		if len(fields) > 0 {
			problems = append(problems, problemWith(pool,
				`was left changed in %s by a run that was killed: run that command again, or "rolling-update cluster --yes"`, words.Brief(fields, ", ")))
		}
	}
	return problems, nil
}

// unreadyObjects lists the group's objects that Karpenter has not found Ready as they now are.
func unreadyObjects(g *live.Group) []Problem {
	var problems []Problem
	for _, object := range g.Objects() {
		var conditions []status.Condition
		raw, _, _ := unstructured.NestedFieldNoCopy(object.Object, "status", "conditions")
		_ = api.Decode(raw, &conditions) // unreadable conditions are not Ready
		ready := api.Condition(conditions, status.ConditionReady)
		switch {
		case object.GetDeletionTimestamp() != nil:
			problems = append(problems, problemWith(object, "is being deleted"))
		case ready.Status == "":
			problems = append(problems, problemWith(object, "is not Ready: Karpenter has not looked at it"))
		case ready.Status != metav1.ConditionTrue:
			problems = append(problems, problemWith(object, "is not Ready%s", live.Detail(rootCause(conditions, ready))))
		case live.Lags(ready, object):
			problems = append(problems, problemWith(object, "is not Ready: Karpenter has not looked at its last change"))
		}
	}
	return problems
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
func lastWritten(g *live.Group) time.Time {
	var last time.Time
	for _, object := range g.Objects() {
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
func WaitPublished(ctx context.Context, f *live.Fleet, timeout time.Duration, names ...string) error {
	return awaitObjects(ctx, f, timeout, names, func(want *Expected, g *live.Group) []Problem {
		return slices.Concat(want.Differences(g), unreadyObjects(g))
	})
}

// WaitDriftKnown is WaitPublished for what decides which nodes have drifted. The objects need not be Ready, and their budgets may differ.
func WaitDriftKnown(ctx context.Context, f *live.Fleet, timeout time.Duration, names ...string) error {
	return awaitObjects(ctx, f, timeout, names, func(want *Expected, g *live.Group) []Problem {
		return want.differences(g, "spec.template")
	})
}

func awaitObjects(ctx context.Context, f *live.Fleet, timeout time.Duration, names []string, problemsOf func(*Expected, *live.Group) []Problem) error {
	if f.API == nil {
		return live.ErrCloudOnly
	}
	specs := predicates.Filter(f.Groups(), func(g *kops.InstanceGroup) bool {
		return api.IsKarpenter(g) && (len(names) == 0 || slices.Contains(names, g.Name))
	})
	if len(specs) == 0 {
		return nil
	}
	p := f.Reporter()
	var written time.Time
	err := p.Until(ctx, timeout, func() (string, error) {
		want, err := ReadExpected(ctx, f)
		if err != nil {
			return "", err
		}
		groups, err := f.ObserveObjects(ctx)
		if err != nil {
			return "", err
		}
		var problems []Problem
		for _, spec := range specs {
			group := groups[spec.Name]
			problems = append(problems, problemsOf(want, group)...)
			if last := lastWritten(group); last.After(written) {
				written = last
			}
		}
		return words.Because("the cluster to hold what was published", problems), nil
	})
	if progress.IsTimeout(err) {
		return fmt.Errorf("%w. The log of kops-channels shows why an object is not applied; an edit made in the cluster must be undone there", err)
	}
	if err != nil {
		return err
	}
	if left := min(settleTime-time.Since(written), settleTime); !written.IsZero() && left > 0 {
		p.WaitingFor("Karpenter to look for drift", 0)
		return progress.Sleep(ctx, left)
	}
	return nil
}
