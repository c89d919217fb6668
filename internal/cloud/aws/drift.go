package aws

import (
	"strings"

	awsv1 "github.com/aws/karpenter-provider-aws/pkg/apis/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

func (Driver) Drift() cloud.Drift {
	return cloud.Drift{
		Hash: hashNodeClass, HashAnnotation: awsv1.AnnotationEC2NodeClassHash,
		Selectors: []cloud.Selector{
			{Field: "amiSelectorTerms", Of: cloud.SelectsImages},
			{Field: "subnetSelectorTerms", Of: cloud.SelectsSubnets},
			{Field: "securityGroupSelectorTerms", Of: cloud.SelectsSecurityGroups},
			{Field: "capacityReservationSelectorTerms", Of: cloud.SelectsReservations},
		},
		ImageName: nameOfImageTerm, ReservationLabel: awsv1.LabelCapacityReservationID,
		TypeLabels: func(instanceType string) map[string]string {
			family, size, ok := strings.Cut(instanceType, ".")
			if !ok {
				return nil
			}
			return map[string]string{awsv1.LabelInstanceFamily: family, awsv1.LabelInstanceSize: size}
		},
		ImpliedLabel: func(_ map[string]any, key string) string {
			if key == awsv1.LabelInstanceTenancy {
				return "default"
			}
			return ""
		},
	}
}

func hashNodeClass(class *unstructured.Unstructured, caBundle string) (string, error) {
	typed, err := api.As[awsv1.EC2NodeClass](class)
	if err != nil {
		return "", err
	}
	return typed.Hash(&caBundle), nil
}

func nameOfImageTerm(term map[string]any) string {
	switch parameter, name, owner := fieldpath.Text(term, "ssmParameter"), fieldpath.Text(term, "name"), fieldpath.Text(term, "owner"); {
	case parameter != "":
		return "ssm:" + parameter
	case name == "" || owner == "" || term["tags"] != nil:
		return ""
	default:
		return owner + "/" + name
	}
}
