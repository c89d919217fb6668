package aws

import (
	"slices"

	"github.com/samber/lo"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

// The images are known only if the class names them all by ID.
func (Driver) PinnedImages(class *unstructured.Unstructured) []string {
	images := lo.Map(fieldpath.List(class.Object, "spec.amiSelectorTerms"), func(term any, _ int) string { return fieldpath.Text(term, "id") })
	return lo.Ternary(slices.Contains(images, ""), nil, images)
}

// ExternalCloud returns a cloud that finds a cluster's resources by the cluster's name alone, for "delete cluster --external".
func (Driver) ExternalCloud(region, clusterName string) (fi.Cloud, error) {
	return awsup.NewAWSCloud(region, map[string]string{awsup.TagClusterName: clusterName})
}
