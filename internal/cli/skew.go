package cli

import (
	"context"
	"errors"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/util"
	"k8s.io/kops/pkg/nodelabels"
)

// controlPlaneVersion returns the oldest Kubernetes version among the spec's and the control-plane nodes'.
// It is empty if config is nil or does not lead to those nodes.
func controlPlaneVersion(ctx context.Context, cluster *kops.Cluster, config *rest.Config) string {
	version, err := readControlPlaneVersion(ctx, cluster, config)
	if err != nil {
		klog.V(2).Infof("The control plane's running version is unknown: %v", err)
	}
	return strings.TrimPrefix(version, "v")
}

func readControlPlaneVersion(ctx context.Context, cluster *kops.Cluster, config *rest.Config) (string, error) {
	if config == nil {
		return "", errors.New("the kubeconfig has no context for the cluster")
	}
	config = rest.CopyConfig(config)
	config.Timeout = 15 * time.Second
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return "", err
	}
	nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: nodelabels.RoleLabelControlPlane20})
	if err != nil {
		return "", err
	}
	if len(nodes.Items) == 0 {
		return "", errors.New("the cluster has no control-plane node")
	}
	name := cluster.Spec.KubernetesVersion
	oldest, err := util.ParseKubernetesVersion(name)
	if err != nil {
		return "", err
	}
	for _, node := range nodes.Items {
		running, err := util.ParseKubernetesVersion(node.Status.NodeInfo.KubeletVersion)
		if err != nil {
			return "", err
		}
		if running.LT(*oldest) {
			name, oldest = node.Status.NodeInfo.KubeletVersion, running
		}
	}
	return name, nil
}
