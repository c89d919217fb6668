package ops

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/resources"
	"k8s.io/kops/pkg/validation"

	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

// Pause says who stopped the drift and the consolidation of a pool, and when.
//
//promise:json annotation kops-karpenter/paused
type Pause struct {
	By string    `json:"by"`
	At time.Time `json:"at"`
}

func (p Pause) String() string {
	return fmt.Sprintf("paused by %s at %s", cmp.Or(words.Printable(p.By), "an unknown user"), p.At.UTC().Format(time.RFC3339))
}

// StatusUnknown is the status of a Karpenter instance when the API server was not asked.
const StatusUnknown = "Unknown"

// Instance is a row of "get instances". The fields up to State are kOps's, under kOps's names.
//
//promise:json get instances
type Instance struct {
	ID            string   `json:"id"`
	NodeName      string   `json:"nodeName,omitempty"`
	Status        string   `json:"status"`
	Roles         []string `json:"roles"`
	InternalIP    string   `json:"internalIP"`
	ExternalIP    string   `json:"externalIP"`
	InstanceGroup string   `json:"instanceGroup"`
	MachineType   string   `json:"machineType"`
	State         string   `json:"state"`

	Reason       string    `json:"reason,omitempty"`
	NodePool     string    `json:"nodePool,omitempty"`
	NodeClaim    string    `json:"nodeClaim,omitempty"`
	CapacityType string    `json:"capacityType,omitempty"`
	Zone         string    `json:"zone,omitempty"`
	Image        string    `json:"image,omitempty"`
	Created      time.Time `json:"created,omitzero"`

	// GroupName names the instance's InstanceGroup, if it has one. For an ordinary group, InstanceGroup has the cloud's name.
	GroupName string `json:"-"`
}

// String names the instance as kOps does: by its ID, and its node if it has one.
func (i *Instance) String() string {
	if i.NodeName != "" {
		return i.ID + " (" + i.NodeName + ")"
	}
	return cmp.Or(i.ID, i.NodeClaim)
}

// DrainOptions says how nodes are emptied.
type DrainOptions struct {
	// Timeout is how long one step may wait for its nodes to drain. Zero is no limit.
	Timeout time.Duration
	// Overrule removes a node whose drain has timed out, pods and all, as --fail-on-drain-error=false does.
	Overrule bool
}

// DefaultDrainOptions has kOps's timeout, and protects every pod.
func DefaultDrainOptions() DrainOptions { return DrainOptions{Timeout: 15 * time.Minute} }

// StepOptions says how nodes are drained, and what is waited for between one step and the next.
type StepOptions struct {
	FailOnDrainError, FailOnValidate                    bool
	DrainTimeout, PostDrainDelay, ValidationTimeout     time.Duration
	ValidateCount                                       int
	ControlPlaneInterval, NodeInterval, BastionInterval time.Duration
}

// DefaultStepOptions has kOps's defaults.
func DefaultStepOptions() *StepOptions {
	return &StepOptions{
		FailOnDrainError: true, FailOnValidate: true,
		DrainTimeout: DefaultDrainOptions().Timeout, PostDrainDelay: 5 * time.Second, ValidationTimeout: 15 * time.Minute, ValidateCount: 2,
		ControlPlaneInterval: 15 * time.Second, NodeInterval: 15 * time.Second, BastionInterval: 15 * time.Second,
	}
}

// RollOptions are the flags of "rolling-update cluster". Without Yes, no node is replaced.
type RollOptions struct {
	Yes, Force bool
	// CloudOnly leaves the API server alone: no drain, no validation, and so downtime.
	CloudOnly bool
	// Groups and Roles choose the groups. Empty chooses all.
	Groups []string
	Roles  []kops.InstanceGroupRole
	// MaxNodes is the most nodes to replace in each group. Zero is no limit.
	MaxNodes int
	// Soak is how long the workloads are watched after each step. Without it, only a group that an update has held gets a minute after its first step and its last.
	Soak                time.Duration
	AcceptUnschedulable bool
	// StepOptions is nil for kOps's defaults.
	*StepOptions
	// Confirm, if set, makes the run interactive: one node at a time, and a call after each.
	// It returns whether to go on asking, or an error to stop.
	Confirm func(replaced string) (askAgain bool, err error)
}

// Roll is the groups of a rolling update, as they were before it.
type Roll struct {
	Groups    []RollGroup
	CloudOnly bool
	// Needed says that there is work to do.
	Needed bool
	// Remaining holds, by group, how many nodes MaxNodes has left.
	Remaining map[string]int
}

// RollGroup is a row of kOps's table. Max is nil for a group that has no limit.
type RollGroup struct {
	Name, Status                          string
	NeedUpdate, Ready, Min, Target, Nodes int
	Max                                   *int
}

func (r *Roll) String() string {
	rows := [][]string{{"NAME", "STATUS", "NEEDUPDATE", "READY", "MIN", "TARGET", "MAX", "NODES"}}
	for _, g := range r.Groups {
		rows = append(rows, append([]string{g.Name, g.Status}, lo.Map([]*int{&g.NeedUpdate, &g.Ready, &g.Min, &g.Target, g.Max, &g.Nodes}, words.Number)...))
	}
	for i := 0; r.CloudOnly && i < len(rows); i++ {
		rows[i] = lo.DropRight(rows[i], 1)
	}
	return words.KopsTable(rows)
}

// Verdict says in a line how a rolling update with these options has ended.
func (r *Roll) Verdict(clusterName string, o RollOptions) string {
	var remaining []string
	for _, name := range slices.Sorted(maps.Keys(r.Remaining)) {
		remaining = append(remaining, words.Count(r.Remaining[name], "node")+" of "+name)
	}
	switch {
	case !r.Needed:
		return "No rolling-update required."
	case !o.Yes:
		return "Must specify --yes to rolling-update."
	case len(remaining) > 0:
		return fmt.Sprintf("Stopped at --max-nodes=%d. Remaining: %s. Run the command again to replace more.", o.MaxNodes, strings.Join(remaining, ", "))
	}
	return fmt.Sprintf("Rolling update completed for cluster %q.", clusterName)
}

// PauseOptions chooses the Karpenter groups to pause or resume, which are all if it names none. Without Yes, nothing changes.
type PauseOptions struct {
	Yes    bool
	Groups []string
}

// Pauses says which groups are paused in the state store.
type Pauses struct {
	// Groups holds nil for a group that is not paused.
	Groups map[string]*Pause
	// Leaving names the nodes that Karpenter had begun to remove. A pause does not call that off.
	Leaving []string
}

func (p *Pauses) String() string {
	rows := [][]string{{"GROUP", "PAUSED", "BY", "SINCE"}}
	for _, name := range slices.Sorted(maps.Keys(p.Groups)) {
		row := []string{name, "no", "", ""}
		if pause := p.Groups[name]; pause != nil {
			row = []string{name, "yes", words.Printable(pause.By), pause.At.Format(time.RFC3339)}
		}
		rows = append(rows, row)
	}
	return words.KopsTable(rows)
}

// ValidateOptions narrows a validation, and says how long it is repeated.
type ValidateOptions struct {
	// Filter and FilterPods choose what is checked. Nil chooses everything.
	Filter     func(*kops.InstanceGroup) bool
	FilterPods func(*corev1.Pod) bool
	// MaxUnreadyNodes is how many workers may be joining or not ready.
	MaxUnreadyNodes int
	// Wait is how long failures are waited out, and Interval the pause between two validations.
	Wait, Interval time.Duration
	// Count is how many validations in a row must pass. One is made in any case.
	Count int
}

// Validation is kOps's result, with what is wrong with Karpenter and its groups among the failures.
type Validation struct {
	*validation.ValidationCluster
	Groups []*kops.InstanceGroup `json:"-"`
}

// ListOptions chooses the instances to list.
type ListOptions struct {
	// Groups is empty for all.
	Groups []string
	// CloudOnly leaves the API server alone.
	CloudOnly bool
}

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
