package ops

import (
	"fmt"
	"slices"
	"time"

	"github.com/samber/lo"
	"k8s.io/kops/pkg/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

// Retry says how long each stage of a deletion keeps trying.
type Retry struct {
	// Wait is the time for a stage. Zero means no limit.
	Wait time.Duration
	// Count is how many attempts in a row may get no further. Zero means no limit.
	Count int
	// Interval is the pause between attempts.
	Interval time.Duration
}

// DefaultRetry has kOps's defaults.
func DefaultRetry() *Retry { return &Retry{Wait: 10 * time.Minute, Interval: 10 * time.Second} }

// Spared is a resource that kOps takes for the cluster's, but that belongs to another cluster or to both.
type Spared struct {
	Type, Name string
	// Cluster is the other cluster.
	Cluster string
}

// DeleteInstanceOptions names an instance by its ID, Node or NodeClaim. Without Yes, it is only found.
type DeleteInstanceOptions struct {
	Name                                string
	Yes, CloudOnly, AcceptUnschedulable bool
	// NoSurge deletes the instance before its replacement has come.
	NoSurge bool
	// StepOptions is nil for kOps's defaults.
	*StepOptions
}

// DeleteGroupOptions names an InstanceGroup. Without Yes, it is deleted only if Confirm is set and returns nil.
type DeleteGroupOptions struct {
	Name                                string
	Yes, CloudOnly, AcceptUnschedulable bool
	Drain                               DrainOptions
	Confirm                             func() error
}

// Deletion is an instance or a group that has been found, and is about to be deleted.
type Deletion struct {
	// Instance is nil for a group. Instances counts those of a Karpenter group, and is nil for any other.
	Instance  *Instance
	Group     string
	Instances *int
}

func (d *Deletion) String() string {
	switch {
	case d.Instance != nil:
		return fmt.Sprintf("Instance %s found for deletion\n", d.Instance)
	case d.Instances == nil:
		return fmt.Sprintf("InstanceGroup %q found for deletion\n", d.Group)
	}
	return fmt.Sprintf("InstanceGroup %q found for deletion\nInstances that go with it: %d\n", d.Group, *d.Instances)
}

// DeleteClusterOptions are the flags of "delete cluster". Without Yes, the resources are only listed.
type DeleteClusterOptions struct {
	Yes bool
	// Unregister removes the cluster from the state store, and leaves the cloud as it is.
	Unregister bool
	// External deletes a cluster in Region that is in no state store, by its tags.
	External bool
	Region   string
	// Retry is nil for DefaultRetry.
	*Retry
}

// Teardown is the cloud resources that the deletion of a cluster removes, and those that it spares.
type Teardown struct {
	Resources []*resources.Resource
	Spared    []Spared
}

func (t *Teardown) String() string {
	if len(t.Resources) == 0 {
		return "No cloud resources to delete\n"
	}
	rows := lo.Map(t.Resources, func(r *resources.Resource, _ int) []string { return []string{r.Type, r.Name, r.ID} })
	slices.SortFunc(rows, slices.Compare)
	return words.KopsTable(slices.Insert(rows, 0, []string{"TYPE", "NAME", "ID"}))
}
