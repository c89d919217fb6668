package ops

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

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
	// Groups is empty for all that have an earlier version.
	Groups []string
	Consent
}

// ReconcileOptions says how a cluster is updated and rolled. Without Yes, nothing is written.
type ReconcileOptions struct {
	Yes                bool
	AllowKopsDowngrade bool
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
