package nodes

import (
	"encoding/json"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
)

// watchRecord is a Watch as a later run needs it.
//
//promise:json annotation kops-karpenter/unchecked
type watchRecord struct {
	Workloads     []workloadRecord `json:"workloads,omitempty"`
	BrokenDaemons []types.UID      `json:"brokenDaemons,omitempty"`
}

type workloadRecord struct {
	APIVersion string    `json:"apiVersion"`
	Kind       string    `json:"kind"`
	Namespace  string    `json:"namespace"`
	Name       string    `json:"name"`
	UID        types.UID `json:"uid,omitempty"`
	Desired    int       `json:"desired"`
	Ready      int       `json:"ready"`
	Broken     bool      `json:"broken,omitempty"`
}

// Record returns what Resume needs.
func (w *workloadWatch) Record() (string, error) {
	r := watchRecord{BrokenDaemons: sets.List(w.brokenDaemons)}
	for _, of := range w.workloads {
		r.Workloads = append(r.Workloads, workloadRecord{
			APIVersion: of.kind.GroupVersion().String(), Kind: of.kind.Kind, Namespace: of.key.Namespace, Name: of.key.Name,
			UID: of.owner, Desired: of.desired, Ready: of.ready, Broken: of.broken,
		})
	}
	data, err := json.Marshal(r)
	return string(data), err
}

// resumeWatch carries on with the Watch of an earlier run. It takes every pod of the workloads for one that was moved.
func resumeWatch(f *live.Fleet, text string) (*workloadWatch, error) {
	var r watchRecord
	if err := json.Unmarshal([]byte(text), &r); err != nil {
		return nil, err
	}
	w := &workloadWatch{fleet: f, brokenDaemons: sets.New(r.BrokenDaemons...)}
	for _, of := range r.Workloads {
		w.workloads = append(w.workloads, &workload{
			kind: schema.FromAPIVersionAndKind(of.APIVersion, of.Kind), key: client.ObjectKey{Namespace: of.Namespace, Name: of.Name},
			owner: of.UID, desired: of.Desired, ready: of.Ready, broken: of.Broken,
		})
	}
	return w, nil
}
