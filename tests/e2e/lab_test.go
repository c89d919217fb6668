//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

// labNodesAreStrict checks the stand-in kubelet itself, on the example's "ingress" with its Deployment "gateway".
func labNodesAreStrict(t *testing.T, l *lab.Lab, image string) {
	node := l.Kube.Nodes("ingress")[0]
	for _, name := range []corev1.ResourceName{corev1.ResourceMemory, corev1.ResourceEphemeralStorage} {
		if capacity := node.Status.Capacity[name]; capacity.Cmp(node.Status.Allocatable[name]) <= 0 {
			t.Errorf("all the %s of %s is allocatable", name, node.Name)
		}
	}

	// This would fit but for kube-proxy.
	l.Kube.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: large, namespace: default, labels: {app: large}},
  spec: {nodeName: %s, containers: [{name: a, image: a, resources: {requests: {cpu: 1901m}}}]}}`, node.Name))
	awaitPods(t, l, "large", "to be refused", func(pod corev1.Pod) bool {
		return pod.Status.Phase == corev1.PodFailed && pod.Status.Reason == "OutOfcpu"
	})
	if err := l.Kube.Client.DeleteAllOf(t.Context(), &corev1.Pod{}, client.InNamespace("default"), client.MatchingLabels{"app": "large"}); err != nil {
		t.Fatal(err)
	}

	heal := l.Kubelet.NeverReady(lab.Pods{ContainerImage: "example.com/gateway"})
	awaitPods(t, l, "gateway", "to turn unready", func(pod corev1.Pod) bool { return !pod.Status.ContainerStatuses[0].Ready })
	heal()
	heal = l.Kubelet.Crash(lab.Pods{MachineImage: image, NamePrefix: "gateway"}, 0)
	awaitPods(t, l, "gateway", "to restart", func(pod corev1.Pod) bool { return pod.Status.ContainerStatuses[0].RestartCount > 0 })
	heal()
	l.Settle()
}

func awaitPods(t *testing.T, l *lab.Lab, app, what string, holds func(corev1.Pod) bool) {
	t.Helper()
	l.Wait("the pods of "+app+" "+what, func() error {
		var pods corev1.PodList
		if err := l.Kube.Client.List(t.Context(), &pods, client.MatchingLabels{"app": app}); err != nil || len(pods.Items) == 0 {
			return errors.Join(errors.New("none was found"), err)
		}
		for _, pod := range pods.Items {
			if !holds(pod) {
				return fmt.Errorf("%s has the status %v", pod.Name, pod.Status)
			}
		}
		return nil
	})
}

// labRefusesWhatThePolicyLacks makes two calls as Karpenter that its published policy does not allow, and returns the refusals.
func labRefusesWhatThePolicyLacks(t *testing.T, l *lab.Lab) []string {
	var karpenter appsv1.Deployment
	if err := l.Kube.Client.Get(t.Context(), client.ObjectKey{Namespace: "kube-system", Name: "karpenter"}, &karpenter); err != nil {
		t.Fatal(err)
	}
	api := ec2.NewFromConfig(l.AWS.Config, func(o *ec2.Options) {
		o.Credentials = credentials.NewStaticCredentialsProvider(l.AWS.PodCredentials(&karpenter.Spec.Template.Spec)["AWS_ACCESS_KEY_ID"], "secret", "")
	})
	_, actionErr := api.DescribeVpcs(t.Context(), nil)
	launch := lab.KarpenterInstance(lab.ClusterName, "ingress")
	launch.IamInstanceProfile = &ec2types.IamInstanceProfileSpecification{Name: aws.String("masters." + lab.ClusterName)}
	_, roleErr := api.RunInstances(t.Context(), launch)
	for _, err := range []error{actionErr, roleErr} {
		if err == nil || !strings.Contains(err.Error(), "UnauthorizedOperation") {
			t.Errorf("the call ended with %v", err)
		}
	}
	const refused = "karpenter.kube-system.sa." + lab.ClusterName + " is not authorized to perform: "
	return []string{refused + "ec2:DescribeVpcs", refused + "iam:PassRole on resource: arn:aws:iam::123456789012:role/masters." + lab.ClusterName}
}
