package aws

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

// NodeTraits implements cloud.Operations.
func (Driver) NodeTraits() cloud.NodeTraits {
	return cloud.NodeTraits{LabelDomains: []string{"k8s.aws"}}
}

// PinnedImages implements cloud.Operations. The images are known only if the class names them all by ID.
func (Driver) PinnedImages(class *unstructured.Unstructured) []string {
	terms, _, _ := unstructured.NestedSlice(class.Object, "spec", "amiSelectorTerms")
	var images []string
	for _, term := range terms {
		fields, _ := term.(map[string]any)
		id, _ := fields["id"].(string)
		if id == "" {
			return nil
		}
		images = append(images, id)
	}
	return images
}

// Teardown implements cloud.Operations.
func (Driver) Teardown(c fi.Cloud, cluster *kops.Cluster) (cloud.Teardown, error) {
	client, err := clientOf(c)
	if err != nil {
		return nil, err
	}
	return &teardown{client: client, cluster: cluster.Name}, nil
}

// ExternalCloud implements cloud.ExternalDriver.
func (Driver) ExternalCloud(region, clusterName string) (fi.Cloud, error) {
	return awsup.NewAWSCloud(region, map[string]string{awsup.TagClusterName: clusterName})
}
