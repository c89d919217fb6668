package integration

import (
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

func TestTheClientRefusesWhatTheCommandDoes(t *testing.T) {
	spec := example(t, "aws")
	w, ctx := start(t, spec), t.Context()
	client := &cloudup.Client{Clientset: w.Clientset, Cloud: w.Cloud, ClusterName: "other.example.com"}
	refused := func(want string) func(any, error) {
		return func(_ any, err error) {
			if err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("want an error with %q, got: %v", want, err)
			}
		}
	}
	refused("cannot be a name")((&cloudup.Client{}).DeleteCluster(ctx, ops.DeleteClusterOptions{External: true, Region: "us-east-1"}))
	refused(`describe cluster "shop.example.com"`)(client.Update(ctx, ops.UpdateOptions{Objects: &ops.Objects{Cluster: spec.Cluster}}))
	refused("not found in the state store")(client.Update(ctx, ops.UpdateOptions{Objects: &ops.Objects{}}))
	refused("either pools")(client.Migrate(ctx, ops.MigrateOptions{Names: []string{"general"}, Pools: []string{"default"}}))
	refused("needs the groups")(cloudup.Convert(ctx, ops.Objects{}, ops.MigrateOptions{Shape: ops.Static}))
}

func TestAPreviewLeavesTheCallersObjectsAlone(t *testing.T) {
	spec := example(t, "aws", inMemory)
	w := start(t, spec)
	cluster := w.Cluster.DeepCopy()
	cluster.Spec.Networking.Subnets[1].CIDR = ""
	before := cluster.DeepCopy()
	client := &cloudup.Client{Clientset: w.Clientset, Cloud: w.Cloud, ClusterName: cluster.Name, RESTConfig: &rest.Config{Host: closedServer()}}
	if _, err := client.Update(t.Context(), ops.UpdateOptions{Objects: &ops.Objects{Cluster: cluster, Groups: spec.InstanceGroups}}); err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(cluster, before) || !reflect.DeepEqual(spec.InstanceGroups, example(t, "aws", inMemory).InstanceGroups) {
		t.Errorf("the objects have changed: %+v", cluster)
	}
}

func closedServer() string {
	server := httptest.NewServer(nil)
	server.Close()
	return server.URL
}
