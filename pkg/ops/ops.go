// Package ops holds the options that the methods of cloudup.Client take, and the values that they return.
// A value marshals to the JSON that its command prints, and its String method gives the command's text.
package ops

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kopscodecs"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// Progress is told what a method does while it runs. Say may be called from several goroutines.
type Progress interface {
	// Say receives a line for people, such as what is being waited for.
	Say(line string)
	// Tasks says how many of kOps's tasks are done. When they end, for whatever reason, done is total.
	Tasks(done, total int)
	// Findings receives the warnings and notes that should be read before the method goes on.
	Findings(finding.List)
	// Announce receives what the method is about to do, before it does so: SpecChanges, a *Plan, a *Report, a *Roll, Forecasts,
	// a *Deletion, a *Teardown or a *Migration. Reconcile also gives it the Verdict of each roll. An error ends the method.
	Announce(fmt.Stringer) error
}

// The flags that give Consent, for remedies to name.
const (
	ReplacementFlag   = "accept-replacement"
	PoolDeletionFlag  = "accept-pool-deletion"
	UnschedulableFlag = "accept-unschedulable"
	RolledBackFlag    = "accept-rolled-back"
)

// Consent is what the user has agreed to beyond the update itself.
type Consent struct {
	// AcceptReplacement lets the update replace the nodes of groups that it takes over from stock kOps, or that this release renders differently.
	AcceptReplacement bool
	// AcceptPoolDeletion lets the update delete a NodePool that has nodes, or whose nodes cannot be counted.
	AcceptPoolDeletion bool
	// AcceptUnschedulable lets the update take nodes away although the forecast says that pods would find no other, or no forecast can be made.
	AcceptUnschedulable bool
	// AcceptRolledBack lets the update publish a version of a group that has been rolled back.
	AcceptRolledBack bool
}

// AsWarnings words refusals for a preview.
func AsWarnings(refusals finding.List) finding.List {
	return lo.Map(refusals, func(f finding.Finding, _ int) finding.Finding {
		f.Severity, f.Cause = finding.Warning, "--yes will refuse, because "+f.Cause
		return f
	})
}

// Style says how a Plan or a Report is printed.
type Style struct {
	Color bool
	// Details shows every changed field, the contents of files, and the files of the addon.
	Details bool
	// Secrets shows free text and the values of variables in a Report. For a Plan, see WithSecrets.
	Secrets bool
}

// UpdateOptions says what to apply, and how.
type UpdateOptions struct {
	// Target is direct, dryrun or terraform. The default is dryrun.
	Target stock.Target
	// OutDir takes the Terraform files.
	OutDir string

	// Objects, if not nil, are applied in place of the stored objects of their names. A dry run stores nothing,
	// and any other run stores them under the lock that it holds for the update.
	Objects *Objects
	// ShowSecrets lets a finding quote an annotation that Objects would erase.
	ShowSecrets bool

	// Phase and LifecycleOverrides limit the tasks that run, as in kOps.
	Phase              stock.Phase
	LifecycleOverrides map[string]fi.Lifecycle
	// GroupFilter limits the update to some groups. The objects that are published for any other stay as they are.
	GroupFilter predicates.Predicate[*kops.InstanceGroup]
	// Prune also deletes the old revisions of cloud resources that kOps keeps during an upgrade.
	Prune              bool
	AllowKopsDowngrade bool

	// ControlPlaneRunningVersion is the oldest Kubernetes version on a control-plane node, beyond which no kubelet goes.
	// A Client asks the cluster for it. While it is unknown, an update that would raise the kubelets of a Karpenter group is refused.
	ControlPlaneRunningVersion string
	// IgnoreKubeletVersionSkew lets kubelets get ahead of the control plane.
	IgnoreKubeletVersionSkew bool
	// Soak is how long a canary watches the workloads after each step. Without it, that is a minute after a group's first step and after its last.
	Soak time.Duration
	// Wait keeps the update watching until Karpenter has replaced the last old node.
	Wait bool

	Consent
}

// Objects are some of the objects that the state store keeps for a cluster.
type Objects struct {
	// Cluster may be nil.
	Cluster        *kops.Cluster
	Groups         []*kops.InstanceGroup
	SSHCredentials []*kops.SSHCredential
	// Additional are the objects that are not kOps's.
	Additional []*unstructured.Unstructured
}

// UpdateResult is what an update did, or in a dry run would do.
type UpdateResult struct {
	// Findings holds the warnings and notes.
	Findings finding.List
	// Plan is nil if the update leaves the addon alone, or the cluster has none.
	Plan *Plan
	// Refusals holds the errors with which a real update would end for want of consent. Only a dry run has any.
	Refusals finding.List
	// Rollouts says, for each group that the update has held or found held, how far it got.
	Rollouts []Rollout
	// Objects are the NodeClasses and NodePools in the addon.
	Objects []*unstructured.Unstructured
	// Changed reports whether a dry run found anything to change.
	Changed bool
	// Cluster is the one that was applied, and Cloud the cloud that was used.
	Cluster *kops.Cluster
	Cloud   fi.Cloud
	// TaskMap holds the tasks that ran.
	TaskMap map[string]fi.CloudupTask
}

// RollbackOptions says which groups go back. Without Yes, nothing is written.
type RollbackOptions struct {
	Yes bool
	// Groups is empty for those of the last update that replaced nodes.
	Groups []string
	Consent
}

// ReconcileOptions says how a cluster is updated and rolled. Without Yes, nothing is written.
type ReconcileOptions struct {
	Yes                bool
	AllowKopsDowngrade bool
	// Objects and Soak are as in UpdateOptions.
	Objects *Objects
	Soak    time.Duration
	Consent
	// StepOptions is nil for kOps's defaults.
	*StepOptions
}

// Spec is a whole cluster as the user wrote it.
type Spec struct {
	Cluster        *kops.Cluster
	InstanceGroups []*kops.InstanceGroup
	SSHPublicKeys  [][]byte
	// AdditionalObjects are the other objects that kOps would store with the cluster.
	AdditionalObjects []*unstructured.Unstructured
}

// RenderResult is what an update would publish.
type RenderResult struct {
	// Objects are the NodeClasses and NodePools, by group.
	Objects []*unstructured.Unstructured
	// Findings holds the warnings and notes.
	Findings finding.List
	// StandIns describes the values that the simulated cloud made up.
	StandIns []string
	// Files holds the files by their place in the cluster's folder, less keys, secrets and what only a rollback reads. Render leaves it nil.
	Files map[string][]byte
}

// DiffResult is the plan for a change of spec.
type DiffResult struct {
	Plan *Plan
	// Findings holds the warnings and notes about the new spec.
	Findings finding.List
	// Refusals holds the errors with which an update would ask for consent.
	Refusals finding.List
}

// Choice says which groups move, and to what.
type Choice struct {
	// To is the manager that groups move to. If it is empty, no group moves.
	To kops.InstanceManager
	// Shape is what Karpenter groups become. If it is empty, they move to Karpenter only to take NewName.
	Shape Shape
	// Names are the groups that move. None means every group of role Node that has the other manager.
	Names []string
	// NewName names the new group, when only one moves.
	NewName string
}

// Shape says whether a Karpenter group has a fixed number of nodes. A NodePool cannot change it, so another group must take over.
type Shape string

// The shapes.
const (
	Static  Shape = "static"
	Dynamic Shape = "dynamic"
)

// MigrateOptions says what to migrate. Without a manager in the Choice, that is the pools that no group owns. Without Yes, nothing changes.
type MigrateOptions struct {
	Yes bool
	Choice
	// Pools chooses among the hand-written pools. None means all.
	Pools []string
	// JoinTimeout is how long new nodes may take to join, by default 15 minutes.
	// DrainTimeout is how long one step of a drain may take. Zero is no limit.
	JoinTimeout, DrainTimeout time.Duration
	AcceptUnschedulable       bool
}

// Migration is what is left to do.
type Migration struct {
	// Groups take over, those of an earlier run included. Findings say what will behave differently.
	Groups   []*kops.InstanceGroup
	Findings finding.List
	// Steps is empty if there is nothing to migrate. CloudGroups then names the groups that could move to Karpenter.
	Steps, CloudGroups []string
}

// String returns the groups as YAML.
func (m *Migration) String() string {
	return strings.Join(lo.Map(m.Groups, func(g *kops.InstanceGroup, _ int) string {
		g = g.DeepCopy()
		delete(g.Annotations, api.MigrationAnnotation)
		// The codecs take any InstanceGroup.
		return string(lo.Must(kopscodecs.ToVersionedYaml(g)))
	}), "---\n")
}

// Verdict says in a line how a part of the work has ended.
type Verdict string

func (v Verdict) String() string { return "\n" + string(v) + "\n" }

// Complete fills in To where the other options imply it, and refuses options that contradict each other.
func (o *MigrateOptions) Complete() error {
	if len(o.Names) > 0 || o.NewName != "" || o.Shape != "" {
		o.To = cmp.Or(o.To, kops.InstanceManagerKarpenter)
	}
	switch {
	case len(o.Pools) > 0 && o.To != "":
		return errors.New("choose either pools with --node-pool, or groups with --instance-group and --to")
	case o.Shape != "" && len(o.Names) == 0:
		return fmt.Errorf("--to %s needs the groups: name them with --instance-group", o.Shape)
	}
	return nil
}
