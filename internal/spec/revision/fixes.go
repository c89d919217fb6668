package revision

// Latest is the revision that this release gives a new group. It rises once a release, with the first fix that is added to it.
const Latest Number = 2

// Fix names a correction of what is rendered that would replace running nodes. One that replaces none needs no name, and applies at once.
type Fix int

// The fixes. Each has a row in the table.
const (
	FreeResources Fix = iota
	HugePages
	KubeletDisk
	SizeFloor
	SharedCores
	StartupTaints
	GPUMarks
	AddressPrefixes
	Wildcards
	EncodedUserData
	InstanceStore
	BalancedDisk
)

// Row describes a fix.
type Row struct {
	// Since is the first revision that has it.
	Since Number
	// Fault is a clause that says what is wrong with a group without it.
	Fault string
	// Cause is a clause that says what is so with it. A plan prints it.
	Cause string
}

var table = [...]Row{
	EncodedUserData: {2, "cloud-init misreads a part of the user data or an SSH key that is not ASCII, or that holds the archive's boundary", "such parts of the user data are encoded"},
	InstanceStore:   {2, "the kubelet and containerd may keep their files on the root volume while Karpenter counts the instance store", "the kubelet and containerd wait for the instance store"},
	BalancedDisk:    {2, "the boot disk is pd-standard, which shuts out the newer machine families", "the boot disk is pd-balanced"},
	FreeResources: {
		2, "Karpenter counts on resources that static pods such as kube-proxy and the file system take, and can launch node after node for a pod that fits on none",
		"static pods and the file system are counted",
	},
	HugePages:       {2, "Karpenter counts huge pages as free memory", "huge pages are reserved"},
	KubeletDisk:     {2, "Karpenter takes the root volume for the ephemeral storage, which is on another disk", "the kubelet's disk is the ephemeral storage"},
	SizeFloor:       {2, "a small pod can get a node of under 2 CPUs or 4 GiB, which may evict it", "nodes have at least 2 CPUs and 4 GiB"},
	SharedCores:     {2, "nodes can be of a shared-core type, which offers less CPU than Karpenter counts", "shared-core types are left out"},
	StartupTaints:   {2, "a start-up taint counts as permanent, so no node is launched for a pod that does not tolerate it", "start-up taints are declared"},
	GPUMarks:        {2, "the GPU nodes lack kOps's GPU label and taint", "GPU nodes get their label and taint"},
	AddressPrefixes: {2, "nodes can be of a Xen type, on which pods get no address", "Xen types are left out"},
	Wildcards:       {2, "an excluded type that ends in -* is taken for the family before the dash", "wildcards match as in EC2"},
}

// Row returns the fix's row of the table.
func (f Fix) Row() Row { return table[f] }
