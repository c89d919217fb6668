// Package nodeidentity identifies the nodes that Karpenter launches on GCE.
//
// kOps identifies a GCE node by its managed instance group (MIG), and Karpenter's VMs have none.
package nodeidentity

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/nodeidentity"
	kopsgce "k8s.io/kops/pkg/nodeidentity/gce"
	"k8s.io/kops/pkg/nodelabels"
	"k8s.io/kops/upup/pkg/fi/cloudup/gce/gcemetadata"
)

// metadataKeyCreatedBy is where GCE names the MIG that created a VM.
const metadataKeyCreatedBy = "created-by"

// ErrRefused is wrapped by the error for a node that is not a running member of one of the cluster's groups.
// Any other error means that the question could not be answered.
var ErrRefused = errors.New("not identified")

// Identifier is kOps's interface for finding the labels that a node is entitled to.
type Identifier = nodeidentity.Identifier

// GCEOptions configures NewGCE.
type GCEOptions struct {
	// Project is the project that the cluster's VMs are in.
	Project string
	// ClusterName is the cluster's full name, dots included.
	ClusterName string
	// IsGroup reports whether the cluster has a group of that name that Karpenter manages.
	IsGroup func(name string) bool
	// Compute is the Compute API. If nil, one is built from the application default credentials.
	Compute *compute.Service
	// MIG identifies the VMs that claim to belong to a MIG. If nil, it is kOps's own identifier, which
	// takes its project from $GCP_PROJECT or else from the metadata server.
	MIG Identifier
}

type gceIdentifier struct{ GCEOptions }

// NewGCE returns an Identifier for both kinds of GCE node.
//
// A VM with "created-by" metadata is passed to the MIG identifier. Any other is a member of the group that its
// metadata names, provided that it runs in the project and its metadata names the cluster exactly. Whoever can
// change a VM's metadata can choose its group, so such a VM gets the Node role and never another.
func NewGCE(ctx context.Context, options GCEOptions) (Identifier, error) {
	if options.Project == "" || options.ClusterName == "" || options.IsGroup == nil {
		return nil, errors.New("a GCE node identifier needs Project, ClusterName and IsGroup")
	}
	var err error
	if options.Compute == nil {
		if options.Compute, err = compute.NewService(ctx); err != nil {
			return nil, fmt.Errorf("building a client for the Compute API: %w", err)
		}
	}
	if options.MIG == nil {
		if options.MIG, err = kopsgce.New(options.ClusterName, nil); err != nil {
			return nil, fmt.Errorf("building kOps's node identifier: %w", err)
		}
	}
	return &gceIdentifier{options}, nil
}

// IdentifyNode implements Identifier.
func (i *gceIdentifier) IdentifyNode(ctx context.Context, node *corev1.Node) (*nodeidentity.Info, error) {
	vm, err := i.runningVM(ctx, node.Spec.ProviderID)
	if err != nil {
		return nil, err
	}
	if _, claimsMIG := metadata(vm, metadataKeyCreatedBy); claimsMIG {
		return i.MIG.IdentifyNode(ctx, node)
	}

	if cluster, _ := metadata(vm, gcemetadata.MetadataKeyClusterName); cluster != i.ClusterName {
		return nil, refuse("the %s metadata of VM %s is %q, not %q", gcemetadata.MetadataKeyClusterName, vm.Name, cluster, i.ClusterName)
	}
	group, _ := metadata(vm, kopsgce.MetadataKeyInstanceGroupName)
	if group == "" {
		return nil, refuse("VM %s has no %s metadata", vm.Name, kopsgce.MetadataKeyInstanceGroupName)
	}
	if !i.IsGroup(group) {
		return nil, refuse("VM %s names the group %q, which is not one of the cluster's Karpenter groups", vm.Name, group)
	}
	return &nodeidentity.Info{
		InstanceID: vm.Name,
		Labels:     map[string]string{nodelabels.RoleLabelNode16: "", kops.NodeLabelInstanceGroup: group},
	}, nil
}

func (i *gceIdentifier) runningVM(ctx context.Context, providerID string) (*compute.Instance, error) {
	path, isGCE := strings.CutPrefix(providerID, "gce://")
	parts := strings.Split(path, "/")
	if !isGCE || len(parts) != 3 || slices.Contains(parts, "") {
		return nil, refuse("the provider ID %q is not of the form gce://PROJECT/ZONE/NAME", providerID)
	}
	project, zone, name := parts[0], parts[1], parts[2]
	if project != i.Project {
		return nil, refuse("VM %s is in project %q, not %q", name, project, i.Project)
	}
	vm, err := i.Compute.Instances.Get(project, zone, name).Context(ctx).Do()
	if err != nil {
		return nil, fmt.Errorf("reading VM %s: %w", name, err)
	}
	if vm.Status != "RUNNING" {
		return nil, refuse("VM %s is %s, not RUNNING", name, vm.Status)
	}
	return vm, nil
}

func metadata(vm *compute.Instance, key string) (value string, found bool) {
	if vm.Metadata == nil {
		return "", false
	}
	for _, item := range vm.Metadata.Items {
		if item.Key == key && item.Value != nil {
			return *item.Value, true
		}
	}
	return "", false
}

func refuse(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrRefused, fmt.Sprintf(format, args...))
}
