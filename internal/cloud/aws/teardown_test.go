package aws

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/kops/pkg/resources"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

func TestSpareKeyPairs(t *testing.T) {
	found := cloud.Listing{}
	for _, name := range []string{"kubernetes.my-shop.k8s", "kubernetes.my-shop.k8s-c4:a6:ed", "kubernetes.my-shop.k8s-2-c4:a6:ed"} {
		found.Add(&resources.Resource{Type: "keypair", ID: name, Name: name})
	}
	want := []ops.Spared{{Type: "keypair", Name: "kubernetes.my-shop.k8s-2-c4:a6:ed", Cluster: "my-shop.k8s-2"}}
	if diff := cmp.Diff(want, spareKeyPairs(found, "my-shop.k8s")); diff != "" || len(found) != 2 {
		t.Errorf("%d keys remain to be deleted; spared (-want +got):\n%s", len(found), diff)
	}
}
