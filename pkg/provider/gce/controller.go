package gce

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/pkg/model/gcemodel"
	coreapis "sigs.k8s.io/karpenter/pkg/apis"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
)

// Controller returns the CRDs and the objects that run the provider on the cluster's control plane.
func Controller(context *model.KopsModelContext, config *kops.KarpenterConfig) ([]*unstructured.Unstructured, error) {
	var objects []*unstructured.Unstructured
	for _, crd := range [][]byte{coreapis.CapacityBufferCRD, coreapis.NodeClaimCRD, coreapis.NodeOverlayCRD, coreapis.NodePoolCRD} {
		parsed, err := addon.ParseObjects(crd)
		if err != nil {
			return nil, fmt.Errorf("parsing a CRD of Karpenter's: %w", err)
		}
		objects = append(objects, parsed...)
	}
	own, err := addon.Objects("gce-crd", nil)
	if err != nil {
		return nil, err
	}
	project := context.Cluster.Spec.CloudProvider.GCE.Project
	names := &gcemodel.GCEModelContext{ProjectID: project, KopsModelContext: context}
	memoryLimit := cmp.Or(config.MemoryLimit, new(resource.MustParse("1Gi")))
	memoryRequest := new(resource.MustParse("500Mi"))
	if memoryLimit.Cmp(*memoryRequest) < 0 {
		memoryRequest = memoryLimit
	}
	featureGates := cmp.Or(config.FeatureGates, "ReservedCapacity=false,StaticCapacity=true")
	controller, err := addon.Objects("gce-controller", struct {
		Image, Project, Region, ClusterName, NodeServiceAccount, FeatureGates, LogLevel string
		CPURequest, MemoryRequest, MemoryLimit                                          *resource.Quantity
		Gates                                                                           options.FeatureGates
	}{
		Image: config.Image, Project: project, Region: context.Region, ClusterName: context.ClusterName(),
		NodeServiceAccount: serviceAccount(names),
		FeatureGates:       featureGates,
		Gates:              gatesInForce(context.Cluster, featureGates),
		LogLevel:           cmp.Or(config.LogLevel, "info"),
		CPURequest:         cmp.Or(config.CPURequest, new(resource.MustParse("500m"))),
		MemoryRequest:      cmp.Or(config.MemoryRequest, memoryRequest),
		MemoryLimit:        memoryLimit,
	})
	if err != nil {
		return nil, err
	}
	return slices.Concat(objects, own, controller), nil
}

// gatesInForce returns the gates that the controller's rights must cover. The setting controller.env replaces the spec's.
func gatesInForce(cluster *kops.Cluster, fromSpec string) options.FeatureGates {
	own, _ := settings.ForCluster(cluster) // The renderer reports the findings.
	// With gates that do not parse, the controller does not start, and needs no rights.
	gates, _ := options.ParseFeatureGates(cmp.Or(own.Controller.Env["FEATURE_GATES"], fromSpec))
	return gates
}
