package update

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kopscodecs"

	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

func groupThatJoins(server string) *published.Group {
	script := fmt.Sprintf("cat > conf/kube_env.yaml << '__EOF_KUBE_ENV'\nConfigServer:\n  CACertificates: first\n  servers: [%q]\n__EOF_KUBE_ENV\n", server)
	class := &unstructured.Unstructured{Object: map[string]any{"spec": map[string]any{"userData": script}}}
	return &published.Group{Name: "web", NodeClass: class}
}

func TestCheckRefusesAVersionThatCouldNotJoin(t *testing.T) {
	const config = "{KubernetesVersion: 1.31.2, KeypairIDs: {kubernetes-ca: '1'}}"
	for _, c := range []struct {
		name   string
		change func(*rollbackInput)
		want   []string
	}{
		{"nothing has changed", func(*rollbackInput) {}, nil},
		{"the oldest kubelet allowed", func(in *rollbackInput) { in.Cluster.Spec.KubernetesVersion = "1.34.0" }, nil},
		{"an older kubelet", func(in *rollbackInput) { in.Cluster.Spec.KubernetesVersion = "1.35.0" },
			[]string{"kubelet 1.31.2 is too old for Kubernetes 1.35.0", "Revert spec.kubernetesVersion in the Cluster"}},
		{"another CA", func(in *rollbackInput) { in.CA = "second" }, []string{"CA has been rotated"}},
		{"another keypair", func(in *rollbackInput) { in.FreshConfig = []byte("KeypairIDs: {kubernetes-ca: '2'}") }, []string{"CA has been rotated"}},
		{"another address", func(in *rollbackInput) { in.Fresh = groupThatJoins("https://10.0.0.9:3988/") },
			[]string{"moved from https://10.0.0.4:3988/ to https://10.0.0.9:3988/"}},
		{"a deleted image", func(in *rollbackInput) { in.ImageErrors = map[string]error{"ami-1": errors.New("not found")} }, []string{"the image ami-1 is gone (not found)"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			cluster := &kops.Cluster{Spec: kops.ClusterSpec{KubernetesVersion: "1.31.2"}}
			then, err := kopscodecs.ToVersionedJSON(cluster)
			if err != nil {
				t.Fatal(err)
			}
			group := groupThatJoins("https://10.0.0.4:3988/")
			in := rollbackInput{
				Earlier: &published.Earlier{Config: config, Source: published.Source{Cluster: then, InstanceGroup: []byte("{}")}},
				Group:   group, Cluster: cluster, Fresh: group, FreshConfig: []byte(config), CA: "first",
			}
			c.change(&in)
			findings, err := checkRollback(in)
			if err != nil || len(findings) != min(len(c.want), 1) || findings.HasErrors() != (c.want != nil) {
				t.Fatalf("got %v, %v; want %q", findings, err, c.want)
			}
			for _, text := range c.want {
				if !strings.Contains(findings.Error(), text) {
					t.Errorf("%q lacks %q", findings.Error(), text)
				}
			}
		})
	}
}
