package provider

import (
	"context"
	"time"
)

// Instances finds and deletes the machines that Karpenter launched for one cluster.
// It never returns or touches a machine of another cluster, or one that a cloud group manages.
type Instances interface {
	// List returns every instance that still exists, stopped and terminating ones included, with one paged query.
	// If part of the answer is missing it returns an error and no instances.
	// The clouds are eventually consistent, so an instance launched seconds ago may be absent.
	List(ctx context.Context) ([]Instance, error)
	// Delete has the cloud delete the instances. One that is already gone is no error, and one failure does not stop the rest.
	// An instance may be listed for a while afterwards.
	Delete(ctx context.Context, instances []Instance) error
	// BootScript returns the user data or startup script that an instance was launched with.
	BootScript(ctx context.Context, instance Instance) (string, error)
	// DeleteLaunchTemplates deletes the launch templates that Karpenter made for a NodeClass, or for all of them
	// if nodeClass is empty, and returns their names.
	DeleteLaunchTemplates(ctx context.Context, nodeClass string) ([]string, error)
}

// InstanceState is the stage of an instance's life, in terms that both clouds share.
type InstanceState string

// The states of an instance that exists.
const (
	InstancePending     InstanceState = "Pending"
	InstanceRunning     InstanceState = "Running"
	InstanceStopped     InstanceState = "Stopped"
	InstanceTerminating InstanceState = "Terminating"
)

// Instance is a machine that Karpenter launched.
type Instance struct {
	// ID is the instance ID on AWS and the VM's name on GCE.
	ID string
	// ProviderID is what its Node and NodeClaim know it by.
	ProviderID string
	// Group is the InstanceGroup whose configuration it boots with.
	Group     string
	NodePool  string
	NodeClass string

	State       InstanceState
	Zone        string
	MachineType string
	Spot        bool
	// Image is empty on GCE, where it is a property of the disk.
	Image      string
	PrivateIP  string
	ExternalIP string
	Launched   time.Time
	// BootKey is equal for instances that are known to have the same boot script, and empty if nothing is known.
	BootKey string
}

// Alive reports whether the instance's deletion has yet to begin.
func (i Instance) Alive() bool { return i.State != InstanceTerminating }
