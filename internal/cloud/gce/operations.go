package gce

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/kops"
	kopsidentity "k8s.io/kops/pkg/nodeidentity"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/nodeidentity"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	gceprovider "github.com/kops-karpenter/kops-karpenter/pkg/provider/gce"
)

// Google's clients retry nothing themselves.
func (Driver) Teardown(c fi.Cloud, cluster *kops.Cluster, _ func(error)) (cloud.Teardown, fi.Cloud, error) {
	client, err := clientOf(c)
	return &teardown{client: client, cluster: cluster}, c, err
}

// kops-controller knows a node by its MIG, and Karpenter's VMs have none.
func (Driver) NodeIdentifier(ctx context.Context, cluster *kops.Cluster, isGroup func(string) bool) (kopsidentity.Identifier, error) {
	return nodeidentity.NewGCE(ctx, nodeidentity.GCEOptions{
		Project: cluster.Spec.CloudProvider.GCE.Project, ClusterName: cluster.Name, MIG: leaveToKops{}, IsGroup: isGroup,
	})
}

func (Driver) OwnInstances(ctx context.Context, cluster *kops.Cluster) (provider.Instances, error) {
	subnets := cluster.Spec.Networking.Subnets
	if len(subnets) == 0 {
		return nil, errors.New("the Cluster has no subnet that tells its region")
	}
	service, err := computeService(ctx, nil)
	if err != nil {
		return nil, err
	}
	return gceprovider.NewInstances(service, cluster.Spec.CloudProvider.GCE.Project, subnets[0].Region, cluster.Name), nil
}

// leaveToKops is the identifier for the nodes of a MIG, which kops-controller labels.
type leaveToKops struct{}

func (leaveToKops) IdentifyNode(context.Context, *corev1.Node) (*kopsidentity.Info, error) {
	return &kopsidentity.Info{}, nil
}
