package cloudup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/util"
	"k8s.io/kops/pkg/apis/nodeup"
	"k8s.io/kops/pkg/model/components"
	"k8s.io/kops/upup/pkg/fi"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
)

// heldVersion is the version that kubelets are held at, and empty if they are not held.
func (u *update) heldVersion() string {
	if u.IgnoreKubeletVersionSkew {
		return ""
	}
	return strings.TrimPrefix(u.ControlPlaneRunningVersion, "v")
}

// holdKubeProxy keeps kube-proxy at the kubelets' version. kOps raises it at once,
// which would replace Karpenter's nodes ahead of the control plane, and again after it.
func (u *update) holdKubeProxy(cluster *kops.Cluster) (err error) {
	held := u.graph.assets.KubeletSupportedVersion
	if held == "" || cluster.Spec.KubeProxy == nil {
		return nil
	}
	spec := cluster.Spec
	spec.KubernetesVersion = held
	if cluster.Spec.KubeProxy.Image, err = components.Image("kube-proxy", &spec, u.graph.assets); err != nil {
		return fmt.Errorf("finding the image of kube-proxy %s: %w", held, err)
	}
	return nil
}

// checkKubeletSkew refuses to raise a group's kubelets while the control plane's version is unknown.
// kOps carries on in that case, but an ordinary group's nodes wait for a rolling update, and Karpenter's do not.
func (u *update) checkKubeletSkew(ctx context.Context) error {
	if u.addon == nil || u.addon.lifecycle == fi.LifecycleIgnore || u.IgnoreKubeletVersionSkew || u.ControlPlaneRunningVersion != "" {
		return nil
	}
	for _, ig := range u.addon.nodes.groups {
		old, config := u.previous.Groups[ig.Name], u.addon.configs[ig.Name]
		if old == nil {
			continue
		}
		if hash, err := published.ConfigHash(old.Script()); err == nil && hash == published.HashOfConfig(config) {
			continue
		}
		oldConfig, err := u.base.Join(api.ConfigPath(ig.Name)).ReadFile(ctx)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("reading the published config of group %s: %w", ig.Name, err)
		}
		if from, to := kubeletVersion(oldConfig), kubeletVersion(config); rises(from, to) {
			u.reportCluster().Error("spec.kubernetesVersion",
				fmt.Sprintf("Karpenter would start kubelets %s in place of %s at once, and the control plane's running version could not be read", to, from),
				"Make the cluster reachable through your kubeconfig and run reconcile cluster, or pass --ignore-kubelet-version-skew")
			return u.allFindings()
		}
	}
	return nil
}

// kubeletVersion is empty for a config that cannot be read, which the update is about to mend.
func kubeletVersion(config []byte) string {
	var parsed nodeup.Config
	if yaml.Unmarshal(config, &parsed) != nil {
		return ""
	}
	return parsed.KubernetesVersion
}

func rises(from, to string) bool {
	if from == "" {
		return false
	}
	old, oldErr := util.ParseKubernetesVersion(from)
	next, nextErr := util.ParseKubernetesVersion(to)
	return oldErr == nil && nextErr == nil && next.GT(*old)
}
