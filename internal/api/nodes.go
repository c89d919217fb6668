package api

// The marks that commands leave on NodePools, NodeClaims and Nodes.
const (
	// HoldAnnotation keeps the operator off a NodePool's group until the time in its value.
	HoldAnnotation = Prefix + "hold"
	// RestoreAnnotation records on a NodePool what a run has changed in it, so that a later run can undo it.
	RestoreAnnotation = Prefix + "restore"
	// PausedAnnotation says on a NodePool who ran "pause cluster", and when.
	PausedAnnotation = Prefix + "paused"
	// ForcedAnnotation marks the NodeClaims that --force replaces, with the creation time of the newest.
	ForcedAnnotation = Prefix + "forced"
	// ReplacesAnnotation names, on a NodeClaim that a rolling update created, the one that it replaces.
	ReplacesAnnotation = Prefix + "replaces"
	// UncheckedAnnotation lists, on a new NodeClaim, the workloads that its step of a rolling update moves, until they are ready again.
	UncheckedAnnotation = Prefix + "unchecked"
	// CordonedAnnotation marks a Node that a migration has cordoned, if its user had already taken it out of load balancers.
	CordonedAnnotation = Prefix + "cordoned"
	// DrainingTaint keeps evicted pods from landing on another node of a group that is being emptied.
	DrainingTaint = Prefix + "draining"

	// NeedsUpdateAnnotation is kOps's mark on a Node that a rolling update is to replace.
	NeedsUpdateAnnotation = "kops.k8s.io/needs-update"
	// UpdateTaint is kOps's. It steers evicted pods to the nodes that are up to date.
	UpdateTaint = "kops.k8s.io/scheduled-for-update"
)

// LeasePrefix and a group's name are the name of the Lease in kube-system that a run holds while it works on the group.
const LeasePrefix = "kops-karpenter-group-"
