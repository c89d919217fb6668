package integration

import (
	"slices"
	"testing"

	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// AWS only: on GCE the wrapper makes a Compute client of its own, which needs the lab's credentials and server.
func TestWrappedCloudHasTheKarpenterGroups(t *testing.T) {
	w := start(t, example(t, "aws", `ingress: {spec: {minSize: 3, maxSize: 5}}`))
	w.apply(cloudup.ApplyOptions{})
	cloud := must(cloudup.WithKarpenterGroups(t.Context(), w.Cloud, w.Clientset, w.Cluster, nil))
	specs := slices.DeleteFunc(slices.Clone(w.InstanceGroups), (*kops.InstanceGroup).IsControlPlane)
	groups := must(cloud.GetCloudGroups(w.Cluster, specs, false, nil))

	if len(groups) != 2 || groups["general"] == nil || groups["ingress"] == nil {
		t.Fatalf("got the groups %v, want general and ingress", groups)
	}
	if g := groups["ingress"]; g.MinSize != 3 || g.TargetSize != 3 || g.MaxSize != 5 || len(g.Ready) != 0 {
		t.Errorf("got %+v, want a target of 3, room for 5 and no instance", g)
	}
}
