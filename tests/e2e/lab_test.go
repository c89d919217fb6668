//go:build e2e

package e2e

import (
	"encoding/base64"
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
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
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

// labJoinsOnlyWithAnAddress launches two instances with the script of "ingress". The first has lost the load balancer's addresses.
func labJoinsOnlyWithAnAddress(t *testing.T, l *lab.Lab) {
	subnet := l.AWS.Instances("karpenter.sh/nodepool=ingress")[0].SubnetId
	script := l.State(api.ScriptPath("ingress"))
	var ids []string
	for _, userData := range []string{strings.ReplaceAll(script, "- 10.20.", "- 10.21."), script} {
		launch := lab.KarpenterInstance(lab.ClusterName, "ingress")
		launch.SubnetId, launch.UserData = subnet, aws.String(base64.StdEncoding.EncodeToString([]byte(userData)))
		launched, err := l.AWS.EC2.RunInstances(t.Context(), launch)
		if err != nil {
			t.Fatal(err)
		}
		ids = append(ids, *launched.Instances[0].InstanceId)
	}
	find := func(id string) error {
		return l.Kube.Client.Get(t.Context(), client.ObjectKey{Name: id}, &corev1.Node{})
	}
	l.Wait("the second instance to join", func() error { return find(ids[1]) })
	if err := find(ids[0]); !apierrors.IsNotFound(err) {
		t.Errorf("an instance that cannot reach the API has joined (%v)", err)
	}
	if _, err := l.AWS.EC2.TerminateInstances(t.Context(), &ec2.TerminateInstancesInput{InstanceIds: ids}); err != nil {
		t.Fatal(err)
	}
}

// labRefusesWhatThePolicyLacks makes two calls as Karpenter that its published policy does not allow, and returns the refusals.
func labRefusesWhatThePolicyLacks(t *testing.T, l *lab.Lab) []string {
	var karpenter appsv1.Deployment
	if err := l.Kube.Client.Get(t.Context(), client.ObjectKey{Namespace: "kube-system", Name: "karpenter"}, &karpenter); err != nil {
		t.Fatal(err)
	}
	asKarpenter := ec2.NewFromConfig(l.AWS.Config, func(o *ec2.Options) {
		o.Credentials = credentials.NewStaticCredentialsProvider(l.AWS.PodCredentials(&karpenter.Spec.Template.Spec)["AWS_ACCESS_KEY_ID"], "secret", "")
	})
	profile := aws.String("masters." + lab.ClusterName)
	if _, err := l.AWS.EC2.CreateLaunchTemplate(t.Context(), &ec2.CreateLaunchTemplateInput{
		LaunchTemplateName: profile,
		LaunchTemplateData: &ec2types.RequestLaunchTemplateData{IamInstanceProfile: &ec2types.LaunchTemplateIamInstanceProfileSpecificationRequest{Name: profile}},
	}); err != nil {
		t.Fatal(err)
	}
	_, actionErr := asKarpenter.DescribeVpcs(t.Context(), nil)
	_, roleErr := asKarpenter.CreateFleet(t.Context(), &ec2.CreateFleetInput{
		TargetCapacitySpecification: &ec2types.TargetCapacitySpecificationRequest{TotalTargetCapacity: aws.Int32(1)},
		LaunchTemplateConfigs: []ec2types.FleetLaunchTemplateConfigRequest{{
			LaunchTemplateSpecification: &ec2types.FleetLaunchTemplateSpecificationRequest{LaunchTemplateName: profile, Version: aws.String("$Latest")},
		}},
	})
	if _, err := l.AWS.EC2.DeleteLaunchTemplate(t.Context(), &ec2.DeleteLaunchTemplateInput{LaunchTemplateName: profile}); err != nil {
		t.Fatal(err)
	}
	for _, err := range []error{actionErr, roleErr} {
		if err == nil || !strings.Contains(err.Error(), "UnauthorizedOperation") {
			t.Errorf("the call ended with %v", err)
		}
	}
	const refused = "karpenter.kube-system.sa." + lab.ClusterName + " is not authorized to perform: "
	return []string{refused + "ec2:DescribeVpcs", refused + "iam:PassRole on resource: arn:aws:iam::123456789012:role/masters." + lab.ClusterName}
}
