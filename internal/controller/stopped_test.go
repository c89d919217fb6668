package controller

import (
	"context"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/util/pkg/vfs"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

type listedInstances struct {
	provider.Instances
	listed  []provider.Instance
	deleted []string
}

func (l *listedInstances) List(context.Context) ([]provider.Instance, error) {
	return slices.Clone(l.listed), nil
}

func (l *listedInstances) Delete(_ context.Context, instances []provider.Instance) error {
	for _, instance := range instances {
		l.deleted = append(l.deleted, instance.ID)
	}
	return nil
}

func TestOnlyAbandonedStoppedInstancesAreDeleted(t *testing.T) {
	stopped := func(name, group string) provider.Instance {
		return provider.Instance{ID: name, ProviderID: "id/" + name, Group: group, State: provider.InstanceStopped}
	}
	for channel, want := range map[string]string{"memfs://shop/addons/bootstrap-channel.yaml": "left", "memfs://blog/addons/bootstrap-channel.yaml": ""} {
		cloud := &listedInstances{listed: []provider.Instance{
			stopped("left", "general"), stopped("claimed", "general"), stopped("joined", "general"), stopped("by-hand", "other"),
			{ID: "launching", ProviderID: "id/launching", Group: "general", State: provider.InstanceRunning},
		}}
		objects := []client.Object{&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
			Name: metav1.NamespaceSystem, Annotations: map[string]string{"addons.k8s.io/" + api.AddonName: `{"channel": "` + channel + `"}`},
		}}}
		for _, object := range []any{
			&karpv1.NodeClaim{ObjectMeta: metav1.ObjectMeta{Name: "claimed"}, Status: karpv1.NodeClaimStatus{ProviderID: "id/claimed"}},
			&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "joined"}, Spec: corev1.NodeSpec{ProviderID: "id/joined"}},
		} {
			cached, _ := trim(object)
			objects = append(objects, cached.(client.Object))
		}
		kube := fake.NewClientBuilder().WithObjects(objects...).Build()
		s := &sweeper{
			cache: kube, reader: kube, source: &source{cluster: "shop", base: vfs.NewMemFSPath(vfs.NewMemFSContext(), "shop")},
			instances: func() (provider.Instances, error) { return cloud, nil }, metrics: newMetrics(),
		}
		s.source.last.Store(&publication{groups: map[string]*published.Group{"general": {}}})

		if err := s.pass(t.Context()); err != nil || len(cloud.deleted) > 0 {
			t.Fatalf("the first pass deleted %v: %v", cloud.deleted, err)
		}
		cloud.listed = append(cloud.listed, stopped("being-deleted", "general"))
		if err := s.pass(t.Context()); strings.Join(cloud.deleted, " ") != want || (err == nil) != (want != "") {
			t.Errorf("with the addons of %s, the second pass deleted %v: %v", channel, cloud.deleted, err)
		}
	}
}
