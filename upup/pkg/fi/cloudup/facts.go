package cloudup

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"google.golang.org/api/compute/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/util"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	"k8s.io/kops/util/pkg/architectures"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider/aws"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider/gce"
)

// lookup fills an update's facts, and asks the cloud once for each name.
type lookup struct {
	*update
	catalog provider.Catalog
	channel func() (*kops.Channel, error)
	// failed holds the answer for each name that the cloud did not know.
	failed map[string]error
}

func (u *update) newLookup() *lookup {
	u.facts = provider.Facts{Images: map[string]provider.Image{}, MachineTypes: map[string]provider.MachineType{}}
	return &lookup{update: u, failed: map[string]error{}, channel: sync.OnceValues(func() (*kops.Channel, error) {
		return stock.ChannelForCluster(u.Clientset.VFSContext(), u.Cluster)
	})}
}

func newCatalog(ctx context.Context, cloud fi.Cloud, cluster *kops.Cluster) (provider.Catalog, error) {
	switch cloud := cloud.(type) {
	case awsup.AWSCloud:
		return aws.NewCatalog(cloud), nil
	case interface{ ComputeService() *compute.Service }:
		return gce.NewCatalog(cloud.ComputeService(), cluster.Spec.CloudProvider.GCE.Project), nil
	}
	service, err := compute.NewService(ctx)
	if err != nil {
		return nil, fmt.Errorf("building the Compute client: %w", err)
	}
	return gce.NewCatalog(service, cluster.Spec.CloudProvider.GCE.Project), nil
}

// gather looks up a group's machine types and images, and gives it the default image if it names none.
func (l *lookup) gather(ctx context.Context, ig *kops.InstanceGroup) (err error) {
	if l.catalog == nil {
		if l.catalog, err = newCatalog(ctx, l.Cloud, l.Cluster); err != nil {
			return err
		}
	}
	report := l.findings.For(kindGroup, ig.Name)
	types := l.renderer.MachineTypes(ig)
	for name, field := range types {
		if err := ask(ctx, name, l.catalog.MachineType, l.facts.MachineTypes, l.failed); err != nil {
			report.Error(field, fmt.Sprintf("the machine type %q cannot be used: %v", name, err), "")
		}
	}
	if ig.Spec.Image == "" {
		if ig.Spec.Image, err = l.defaultImage(slices.Sorted(maps.Keys(types))); err != nil {
			report.Error("spec.image", "is unset, and "+err.Error(), "Name an image")
		}
	}
	for field, name := range l.renderer.Images(ig) {
		if l.provider.CheckImage(name) != nil {
			continue
		}
		if err := ask(ctx, name, l.catalog.Image, l.facts.Images, l.failed); err != nil {
			report.Error(field, fmt.Sprintf("the image %q cannot be used: %v", name, err), "")
		}
	}
	return ctx.Err()
}

func ask[T any](ctx context.Context, name string, question func(context.Context, string) (T, error), answers map[string]T, failed map[string]error) error {
	if _, known := answers[name]; known || failed[name] != nil {
		return failed[name]
	}
	answer, err := question(ctx, name)
	if err != nil {
		failed[name] = err
		return err
	}
	answers[name] = answer
	return nil
}

// defaultImage takes the channel's image for amd64, unless every machine type is arm64.
func (l *lookup) defaultImage(types []string) (string, error) {
	architecture := architectures.ArchitectureAmd64
	if len(types) > 0 && !slices.ContainsFunc(types, func(name string) bool { return l.facts.MachineTypes[name].Architecture != "arm64" }) {
		architecture = architectures.ArchitectureArm64
	}
	channel, err := l.channel()
	if err != nil {
		return "", fmt.Errorf("the channel that has the default cannot be read: %w", err)
	}
	version, err := util.ParseKubernetesVersion(l.Cluster.Spec.KubernetesVersion)
	if err != nil {
		return "", fmt.Errorf("the default depends on the Kubernetes version: %w", err)
	}
	image := channel.FindImage(l.Cluster.GetCloudProvider(), *version, architecture)
	if image == nil {
		return "", fmt.Errorf("the cluster's channel has no default for %s", architecture)
	}
	return image.Name, nil
}

// rememberingCloud resolves each image once. kOps would ask for every group and type, and a moving name could give two answers.
type rememberingCloud struct {
	awsup.AWSCloud
	images *sync.Map
}

func remembering(cloud fi.Cloud) fi.Cloud {
	if cloud, ok := cloud.(awsup.AWSCloud); ok {
		return rememberingCloud{AWSCloud: cloud, images: &sync.Map{}}
	}
	return cloud
}

func (c rememberingCloud) ResolveImage(name string) (*ec2types.Image, error) {
	resolve, _ := c.images.LoadOrStore(name, sync.OnceValues(func() (*ec2types.Image, error) { return c.AWSCloud.ResolveImage(name) }))
	image, err := resolve.(func() (*ec2types.Image, error))()
	if err != nil {
		c.images.Delete(name)
	}
	return image, err
}

// DescribeInstanceType answers for the empty name, which kOps asks about when a cluster with GPU support has a group with no machine type.
func (c rememberingCloud) DescribeInstanceType(name string) (*ec2types.InstanceTypeInfo, error) {
	if name == "" {
		return &ec2types.InstanceTypeInfo{NetworkInfo: &ec2types.NetworkInfo{}, MemoryInfo: &ec2types.MemoryInfo{}}, nil
	}
	return c.AWSCloud.DescribeInstanceType(name)
}
