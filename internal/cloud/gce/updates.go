package gce

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/nodelabels"
	"k8s.io/kops/upup/pkg/fi"
	kopsgce "k8s.io/kops/upup/pkg/fi/cloudup/gce"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	gceprovider "github.com/kops-karpenter/kops-karpenter/pkg/provider/gce"
)

// KopsCluster turns Karpenter off, since kOps would refuse the cluster or install the controller for AWS.
func (Driver) KopsCluster(cluster *kops.Cluster) *kops.Cluster {
	cluster = cluster.DeepCopy()
	if !cluster.Spec.Karpenter.IsEnabled() {
		return cluster
	}
	cluster.Spec.Karpenter = nil
	// With Karpenter on, kOps lets CoreDNS run on the control plane, since there may be no other node.
	dns := fi.ValueOf(cluster.Spec.KubeDNS)
	if len(dns.Tolerations) == 0 {
		dns.Tolerations = []corev1.Toleration{{Key: "CriticalAddonsOnly", Operator: corev1.TolerationOpExists}}
	}
	dns.Tolerations = append(dns.Tolerations, corev1.Toleration{Key: nodelabels.RoleLabelControlPlane20, Operator: corev1.TolerationOpExists})
	cluster.Spec.KubeDNS = &dns
	return cluster
}

func (Driver) Catalog(ctx context.Context, c fi.Cloud, cluster *kops.Cluster) (provider.Catalog, error) {
	service, err := computeService(ctx, c)
	if err != nil {
		return nil, err
	}
	return gceprovider.NewCatalog(service, cluster.Spec.CloudProvider.GCE.Project), nil
}

func (Driver) Targets(c fi.Cloud) (fi.CloudupTarget, string, error) {
	client, err := clientOf(c)
	if err != nil {
		return nil, "", err
	}
	return kopsgce.NewGCEAPITarget(client), client.Project(), nil
}

// Like the operator, it runs as the control plane's service account.
func (Driver) Karpenter(_ context.Context, g *cloud.Graph, config *kops.KarpenterConfig) (*cloud.Karpenter, error) {
	remapped := *config
	remapped.Image = g.Assets.RemapImage(config.Image)
	objects, err := gceprovider.Controller(g.Model, &remapped)
	return &cloud.Karpenter{
		Objects: objects, UnlabelledNodes: true,
		ClusterVariables: []string{"CLUSTER_NAME", "PROVISION_MODE", "PROJECT_ID", "CLUSTER_LOCATION", "DEFAULT_NODEPOOL_SERVICE_ACCOUNT"},
		MetadataHosts:    []string{"169.254.169.254", "metadata.google.internal"},
	}, err
}
