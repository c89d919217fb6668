package store

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/client/simple/vfsclientset"
	"k8s.io/kops/pkg/kopscodecs"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
)

const gceCluster = `
apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata: {name: shop.example.com, creationTimestamp: "2026-01-31T00:00:00Z"}
spec:
  cloudProvider: gce
  project: shop
  configBase: memfs://elsewhere/shop.example.com
  kubernetesVersion: 1.34.3
  etcdClusters: [{name: main, etcdMembers: [{name: a, instanceGroup: control-plane}]}]
  networking: {cni: {}}
  nonMasqueradeCIDR: 100.64.0.0/10
  subnets: [{name: main, region: us-central1, type: Public, cidr: 10.0.16.0/20}]
  topology: {dns: {type: None}}
`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newStore(t *testing.T) (simple.Clientset, *kops.Cluster) {
	object, _, err := kopscodecs.Decode([]byte(gceCluster), nil)
	if err != nil {
		t.Fatal(err)
	}
	return vfsclientset.NewVFSClientset(vfs.NewTestingVFSContext(), vfs.NewFSPath(t.TempDir())), object.(*kops.Cluster)
}

func TestKarpenterOnGCEIsStoredAsKopsWould(t *testing.T) {
	stored := func(karpenter *kops.KarpenterConfig) string {
		clientset, cluster := newStore(t)
		cluster.Spec.Karpenter = karpenter
		if err := (Clusters{clientset, drivers.All()}).Create(t.Context(), cluster); err != nil {
			t.Fatal(err)
		}
		if err := (Clusters{clientset, drivers.All()}).Create(t.Context(), cluster); err == nil {
			t.Error("created the cluster twice")
		}
		cluster.Spec.KubernetesVersion = "1.34.4"
		if err := (Clusters{clientset, drivers.All()}).Update(t.Context(), cluster, nil); err != nil {
			t.Fatal(err)
		}
		cluster.Spec.EtcdClusters[0].Name = "events"
		if err := (Clusters{clientset, drivers.All()}).Update(t.Context(), cluster, nil); err == nil {
			t.Error("removed an etcd cluster")
		}
		return string(must(must(Folder(clientset, cluster.Name)).Join("config").ReadFile(t.Context())))
	}
	want := strings.Replace(stored(nil), "  kubernetesVersion", "  karpenter:\n    enabled: true\n  kubernetesVersion", 1)
	if diff := cmp.Diff(want, stored(&kops.KarpenterConfig{Enabled: true})); diff != "" {
		t.Errorf("(-kOps +ours):\n%s", diff)
	}
}

func TestKarpenterOnAWSWithoutIAM(t *testing.T) {
	clientset, cluster := newStore(t)
	cluster.Spec.CloudProvider = kops.CloudProviderSpec{AWS: &kops.AWSSpec{}}
	cluster.Spec.Karpenter = &kops.KarpenterConfig{Enabled: true}
	if err := (Clusters{clientset, drivers.All()}).Create(t.Context(), cluster); err == nil || !strings.Contains(err.Error(), "spec.karpenter.enabled") {
		t.Errorf("got %v, want an error on spec.karpenter.enabled", err)
	}
}

func TestGroupsMatchesKopsList(t *testing.T) {
	clientset, cluster := newStore(t)
	if groups := must(Groups(t.Context(), clientset, cluster)); len(groups) != 0 {
		t.Errorf("got %d groups from an empty store", len(groups))
	}
	for i := range 3 * progress.ParallelCalls {
		group := &kops.InstanceGroup{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("g", i)}, Spec: kops.InstanceGroupSpec{Role: kops.InstanceGroupRoleNode}}
		if err := CreateGroup(t.Context(), clientset, cluster, group); err != nil {
			t.Fatal(err)
		}
	}
	got := must(Groups(t.Context(), clientset, cluster))
	if diff := cmp.Diff(must(listGroups(t.Context(), clientset, cluster)), got); diff != "" || len(got) != 3*progress.ParallelCalls {
		t.Errorf("got %d groups (-kOps +ours):\n%s", len(got), diff)
	}
}
