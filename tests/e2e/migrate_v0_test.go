//go:build e2e

package e2e

import (
	"context"
	_ "embed"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

//go:embed testdata/karpenter-v0.yaml
var migrateV0Addon string

const migrateCRDs = "apiextensions.k8s.io/v1"

func (m migration) fromKarpenterV0() {
	addon := m.installV0()
	defer m.runV0Controller()()
	defer m.guard("old", "tier: legacy")()
	old := m.nodes("tier=legacy")

	m.Run("update", "cluster", "--yes").Exits(1).Says("migrate")

	m.Kubelet.StopJoins()
	stalled := m.Start(migrateArgs("--yes")...)
	// A last round of channels on the old addon puts the old controller back.
	stalled.WaitFor("to install the new controller")
	m.Kube.Apply(addon)
	m.FollowChannel()
	stalled.WaitFor("a first node to join")
	stalled.Kill()
	m.wantIntact(old)
	m.Kubelet.ResumeJoins()
	m.Run(migrateArgs("--yes")...).OK()

	m.wantGone(old)
	for _, node := range old {
		m.wantNo("v1", "Node", node.Name)
	}
	for _, crd := range []string{"provisioners.karpenter.sh", "machines.karpenter.sh", "awsnodetemplates.karpenter.k8s.aws"} {
		m.wantNo(migrateCRDs, "CustomResourceDefinition", crd)
	}
	m.wantNo("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "validation.webhook.karpenter.sh")
	m.wantNo("v1", "Secret", "karpenter-cert")
	templates, err := m.AWS.EC2.DescribeLaunchTemplates(m.t.Context(), &ec2.DescribeLaunchTemplatesInput{})
	m.must(err)
	for _, template := range templates.LaunchTemplates {
		if name := *template.LaunchTemplateName; name == "legacy."+lab.ClusterName || name == "karpenter.k8s.aws/old" {
			m.t.Errorf("the launch template %s is left", name)
		}
	}
	if pool := m.Kube.NodePool("legacy"); pool.Spec.Replicas != nil || pool.Spec.Template.Spec.ExpireAfter.Duration != nil {
		m.t.Errorf("the pool has become static, or its nodes expire: %+v", pool.Spec)
	}
	m.wantGroups("legacy", "none")
	m.wantGroups("beta", "none")
}

// installV0 puts the cluster back to where kOps 1.33 left it, with one v1beta1 pool besides. It returns the old addon.
func (m migration) installV0() string {
	ctx := m.t.Context()
	m.Kops("create", "-f", m.WriteFile("legacy.yaml", `
apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata: {name: legacy, labels: {kops.k8s.io/cluster: `+lab.ClusterName+`}}
spec: {role: Node, manager: Karpenter, image: ami-0aaaaaaaaaaaaaaa1, machineType: c5.large, minSize: 2, maxSize: 2, subnets: [a], nodeLabels: {tier: legacy}}
`)).OK()
	m.must(m.Kube.Client.Delete(ctx, m.object("apps/v1", "Deployment", "karpenter")))
	for _, name := range []string{"nodepools.karpenter.sh", "nodeclaims.karpenter.sh", "ec2nodeclasses.karpenter.k8s.aws"} {
		m.must(m.Kube.Client.Delete(ctx, m.object(migrateCRDs, "CustomResourceDefinition", name)))
		m.Wait("the CRD to go", func() error { return m.gone(migrateCRDs, "CustomResourceDefinition", name) })
	}
	var crds string
	for _, crd := range [][3]string{
		{"Provisioner", "karpenter.sh", "v1alpha5"}, {"Machine", "karpenter.sh", "v1alpha5"}, {"AWSNodeTemplate", "karpenter.k8s.aws", "v1alpha1"},
		{"NodePool", "karpenter.sh", "v1beta1"}, {"NodeClaim", "karpenter.sh", "v1beta1"}, {"EC2NodeClass", "karpenter.k8s.aws", "v1beta1"},
	} {
		crds += fmt.Sprintf(`---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[4]s.%[2]s}
spec:
  group: %[2]s
  scope: Cluster
  names: {kind: %[1]s, plural: %[4]s}
  versions: [{name: %[3]s, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
`, crd[0], crd[1], crd[2], strings.Replace(strings.ToLower(crd[0])+"s", "classs", "classes", 1))
	}
	addon, beta, _ := strings.Cut(migrateV0Addon, "# Not in the addon.\n")
	m.Kube.Apply(crds + "---\n" + beta + "---\n" + addon)
	channel, err := published.WithManifest([]byte(m.State(api.ChannelPath)), []byte(addon))
	m.must(err)
	for path, text := range map[string]string{
		api.ManifestPath: addon, api.ChannelPath: string(channel), api.ConfigPath("legacy"): m.State(api.ConfigPath("nodes")),
	} {
		_, err := m.AWS.S3.PutObject(ctx, &s3.PutObjectInput{Bucket: new(lab.StateBucket), Key: new(lab.ClusterName + "/" + path), Body: strings.NewReader(text)})
		m.must(err)
	}

	m.launchV0("legacy."+lab.ClusterName, "karpenter.sh/provisioner-name", "legacy", "karpenter.sh/v1alpha5", "Machine")
	m.launchV0("karpenter.k8s.aws/old", karpv1.NodePoolLabelKey, "beta", "karpenter.sh/v1beta1", "NodeClaim")
	return addon
}

// launchV0 makes a node as v0.x did: an instance from a launch template, and a Node that a claim owns, both with a finalizer.
func (m migration) launchV0(template, poolKey, pool, claimVersion, claimKind string) {
	ctx := m.t.Context()
	tags := func(resource ec2types.ResourceType, pairs ...string) []ec2types.TagSpecification {
		spec := ec2types.TagSpecification{ResourceType: resource}
		for pair := range slices.Chunk(append(pairs, "KubernetesCluster", lab.ClusterName, "kubernetes.io/cluster/"+lab.ClusterName, "owned"), 2) {
			spec.Tags = append(spec.Tags, ec2types.Tag{Key: &pair[0], Value: &pair[1]})
		}
		return []ec2types.TagSpecification{spec}
	}
	_, err := m.AWS.EC2.CreateLaunchTemplate(ctx, &ec2.CreateLaunchTemplateInput{
		LaunchTemplateName: &template, LaunchTemplateData: &ec2types.RequestLaunchTemplateData{ImageId: new("ami-0aaaaaaaaaaaaaaa1")},
		TagSpecifications: tags(ec2types.ResourceTypeLaunchTemplate, "karpenter.sh/managed-by", lab.ClusterName),
	})
	m.must(err)
	launched, err := m.AWS.EC2.RunInstances(ctx, &ec2.RunInstancesInput{
		ImageId: new("ami-0aaaaaaaaaaaaaaa1"), InstanceType: ec2types.InstanceTypeC5Large, MinCount: new(int32(1)), MaxCount: new(int32(1)),
		TagSpecifications: tags(ec2types.ResourceTypeInstance, "kops.k8s.io/instancegroup", "legacy"),
	})
	m.must(err)
	id := *launched.Instances[0].InstanceId

	m.Kube.Apply(fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s, finalizers: [%s]}}", claimVersion, claimKind, id, karpv1.TerminationFinalizer))
	owner := metav1.OwnerReference{APIVersion: claimVersion, Kind: claimKind, Name: id, UID: m.object(claimVersion, claimKind, id).GetUID()}
	m.Wait("the old node to join", func() error {
		node := &corev1.Node{}
		if err := m.Kube.Client.Get(ctx, client.ObjectKey{Name: id}, node); err != nil {
			return err
		}
		node.Labels[poolKey], node.Labels["tier"] = pool, "legacy"
		node.Finalizers, node.OwnerReferences = []string{karpv1.TerminationFinalizer}, []metav1.OwnerReference{owner}
		return m.Kube.Client.Update(ctx, node)
	})
	// Only now, since the lab expects v1's script on an instance with v1's tag.
	_, err = m.AWS.EC2.CreateTags(ctx, &ec2.CreateTagsInput{Resources: []string{id}, Tags: []ec2types.Tag{
		{Key: &poolKey, Value: &pool}, {Key: new("karpenter.k8s.aws/ec2nodeclass"), Value: &pool},
	}})
	m.must(err)
}

// runV0Controller stands in for the v0.x controller, which cannot run here. While its Deployment and CRDs exist,
// it terminates the instance of a Node that is being deleted, and then releases the Node. It spares no pod.
func (m migration) runV0Controller() (stop func()) {
	ctx, cancel := context.WithCancel(m.t.Context())
	step := func() {
		deployment, err := m.find("apps/v1", "Deployment", "karpenter")
		if _, crdErr := m.find(migrateCRDs, "CustomResourceDefinition", "machines.karpenter.sh"); err != nil || crdErr != nil || deployment.GetLabels()["app.kubernetes.io/version"] != "0.31.3" {
			return
		}
		var nodes corev1.NodeList
		_ = m.Kube.Client.List(ctx, &nodes, client.MatchingLabels{"tier": "legacy"}) // The next round tries again.
		for _, node := range nodes.Items {
			if node.DeletionTimestamp == nil {
				continue
			}
			if _, err := m.AWS.EC2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{InstanceIds: []string{node.Name}}); err == nil {
				node.Finalizers = nil
				_ = m.Kube.Client.Update(ctx, &node)
			}
		}
	}
	var running sync.WaitGroup
	running.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(time.Second) {
			step()
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}
