package nodes

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

func unchecked(m *live.Machine) bool {
	return m.Claim != nil && m.Claim.Annotations[api.UncheckedAnnotation] != ""
}

// markUnchecked records the last step's workloads on its new claims. Without that, each rerun would take the pods
// that the step broke for ones that were broken already, and replace one more node.
func (r *roller) markUnchecked(ctx context.Context, fresh []*live.Machine) error {
	record, err := r.last.watch.record()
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
		return r.clearUnchecked(ctx)
	}
	newest := fresh[len(fresh)-1].Claim
	watch, err := resumeWatch(r.Fleet, newest.Annotations[api.UncheckedAnnotation])
	if err != nil {
		return fmt.Errorf("the annotation %s of NodeClaim %s cannot be read, so remove it: %w", api.UncheckedAnnotation, newest.Name, err)
	}
	r.Say("an earlier run launched %s, and stopped before the workloads had passed there, so they are checked first", words.Brief(fresh, ", "))
	r.last = &moved{earlier: live.ClaimNames(group.Machines).Difference(live.ClaimNames(fresh)), watch: watch, inherited: true}
	return nil
}

// annotate sets an annotation of the machines' claims, or removes it if the value is nil.
func annotate(ctx context.Context, f *live.Fleet, machines []*live.Machine, key string, value *string) error {
	return progress.Each(ctx, f.Reporter(), machines, func(m *live.Machine) error {
		return f.API.Patch(ctx, m.Claim.DeepCopy(), metadataPatch("annotations", map[string]any{key: value}))
	})
}

// watchRecord is a workloadWatch as a later run needs it.
//
//promise:json annotation kops-karpenter/unchecked
type watchRecord struct {
	Workloads     []workloadRecord `json:"workloads,omitempty"`
	BrokenDaemons []types.UID      `json:"brokenDaemons,omitempty"`
	SoakSeconds   int              `json:"soakSeconds,omitempty"`
}

type workloadRecord struct {
	APIVersion string    `json:"apiVersion"`
	Kind       string    `json:"kind"`
	Namespace  string    `json:"namespace"`
	Name       string    `json:"name"`
	UID        types.UID `json:"uid,omitempty"`
	Desired    int       `json:"desired"`
	Ready      int       `json:"ready"`
	Revisions  []string  `json:"revisions,omitempty"`
}

// record returns what resumeWatch needs.
func (w *workloadWatch) record() (string, error) {
	r := watchRecord{BrokenDaemons: sets.List(w.brokenDaemons), SoakSeconds: int(w.soak.Seconds())}
	for _, of := range w.workloads {
		r.Workloads = append(r.Workloads, workloadRecord{
			APIVersion: of.kind.GroupVersion().String(), Kind: of.kind.Kind, Namespace: of.key.Namespace, Name: of.key.Name,
			UID: of.owner, Desired: of.desired, Ready: of.ready, Revisions: of.revisions,
		})
	}
	data, err := json.Marshal(r)
	return string(data), err
}

// resumeWatch carries on with the watch of an earlier run.
func resumeWatch(f *live.Fleet, text string) (*workloadWatch, error) {
	var r watchRecord
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		return nil, err
	}
	w := &workloadWatch{fleet: f, brokenDaemons: sets.New(r.BrokenDaemons...), soak: time.Duration(r.SoakSeconds) * time.Second}
	for _, of := range r.Workloads {
		w.workloads = append(w.workloads, &workload{
			kind: schema.FromAPIVersionAndKind(of.APIVersion, of.Kind), key: client.ObjectKey{Namespace: of.Namespace, Name: of.Name},
			owner: of.UID, desired: of.Desired, ready: of.Ready, revisions: of.Revisions,
		})
	}
	return w, nil
}
