package cli

import (
	"context"
	"errors"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/util"
	"k8s.io/kops/pkg/nodelabels"
)

// controlPlaneVersion returns the oldest Kubernetes version among the spec's and the control-plane nodes'.
// It is empty if the kubeconfig's context of the cluster's name does not lead to those nodes.
func controlPlaneVersion(ctx context.Context, cluster *kops.Cluster) string {
	version, err := readControlPlaneVersion(ctx, cluster)
	if err != nil {
		klog.V(2).Infof("The control plane's running version is unknown: %v", err)
	}
	return strings.TrimPrefix(version, "v")
}

func readControlPlaneVersion(ctx context.Context, cluster *kops.Cluster) (string, error) {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		clientcmd.NewDefaultClientConfigLoadingRules(), &clientcmd.ConfigOverrides{CurrentContext: cluster.Name}).ClientConfig()
	if err != nil {
		return "", err
	}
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
