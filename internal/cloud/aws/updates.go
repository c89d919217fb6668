package aws

import (
	"context"
	"errors"

	awsoptions "github.com/aws/karpenter-provider-aws/pkg/operator/options"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	"k8s.io/kops/upup/pkg/fi/cloudup/bootstrapchannelbuilder"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	awsprovider "github.com/kops-karpenter/kops-karpenter/pkg/provider/aws"
)

func (Driver) KopsCluster(cluster *kops.Cluster) *kops.Cluster { return cluster.DeepCopy() }

func (Driver) Catalog(_ context.Context, c fi.Cloud, _ *kops.Cluster) (provider.Catalog, error) {
	client, err := clientOf(c)
	if err != nil {
		return nil, err
	}
	return awsprovider.NewCatalog(client), nil
}

func (Driver) Targets(c fi.Cloud) (fi.CloudupTarget, string, error) {
	client, err := clientOf(c)
	if err != nil {
		return nil, "", err
	}
	return awsup.NewAWSAPITarget(client), "", nil
}

func (Driver) RemoveWarmPool(cluster *kops.Cluster) bool {
	had := cluster.Spec.CloudProvider.AWS.WarmPool != nil
	cluster.Spec.CloudProvider.AWS.WarmPool = nil
	return had
}

// It is kOps's, which comes with the wiring for its IAM role and with remapped images.
func (Driver) Karpenter(ctx context.Context, g *cloud.Graph, _ *kops.KarpenterConfig) (*cloud.Karpenter, error) {
	task := cloud.Take(g.Tasks, func(task *bootstrapchannelbuilder.AddonManifest) bool { return *task.Location == api.ManifestPath })
	if task == nil {
		return nil, errors.New("kOps's graph has no addon at " + api.ManifestPath)
	}
	// While it sees no Karpenter group, kOps renders no NodeClass and no NodePool.
	for _, ig := range api.KarpenterGroups(g.Model.AllInstanceGroups) {
		ig.Spec.Manager = kops.InstanceManagerCloudGroup
		defer func() { ig.Spec.Manager = kops.InstanceManagerKarpenter }()
	}
	if err := task.Normalize(g.TaskContext(ctx, nil)); err != nil {
		return nil, err
	}
	manifest, err := fi.ResourceAsBytes(task.Contents)
	if err != nil {
		return nil, err
	}
	objects, err := addon.ParseObjects(manifest)
	return &cloud.Karpenter{
		Objects:          objects,
		ClusterVariables: []string{"CLUSTER_NAME", "CLUSTER_ENDPOINT", "INTERRUPTION_QUEUE", "AWS_REGION", "AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE"},
		FeatureGates:     map[string][]string{"AWS_FEATURE_GATES": cloud.GateNames[awsoptions.FeatureGates]()},
		MetadataHosts:    []string{"169.254.169.254", "fd00:ec2::254"},
	}, err
}
