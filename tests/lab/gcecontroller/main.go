// Command gcecontroller stands in for the controller of the GCP provider for Karpenter, which cannot be built from this module.
// It is Karpenter's real core, so scheduling, static pools, drift and draining are real, on a small cloud provider
// that launches a VM for each NodeClaim through the Compute API.
package main

import (
	"context"
	"log"
	"os"

	"google.golang.org/api/compute/v1"
	"sigs.k8s.io/karpenter/pkg/controllers"
	"sigs.k8s.io/karpenter/pkg/controllers/state"
	"sigs.k8s.io/karpenter/pkg/operator"
)

func main() {
	service, err := compute.NewService(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	registerNodeClass()
	ctx, op := operator.NewOperator()
	cloud := &cloudProvider{
		kube: op.GetClient(), compute: service,
		project: os.Getenv("PROJECT_ID"), region: os.Getenv("CLUSTER_LOCATION"), cluster: os.Getenv("CLUSTER_NAME"),
	}
	if err := cloud.loadCatalogue(ctx); err != nil {
		log.Fatal(err)
	}
	cluster := state.NewCluster(op.Clock, op.GetClient(), cloud)
	core := controllers.NewControllers(ctx, op.Manager, op.Clock, op.GetClient(), op.EventRecorder, cloud, cloud, cluster, op.InstanceTypeStore, op.PredictionStore)
	op.WithControllers(ctx, append(core, &classController{kube: op.GetClient()}, &interruptionController{kube: op.GetClient()})...).Start(ctx)
}
