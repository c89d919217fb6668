package update

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
)

func TestProblemsAreTracedToTheUsersField(t *testing.T) {
	cluster := &kops.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "c"}, Spec: kops.ClusterSpec{CloudLabels: map[string]string{"org": "x"}}}
	group := &kops.InstanceGroup{ObjectMeta: metav1.ObjectMeta{Name: "g"}, Spec: kops.InstanceGroupSpec{
		NodeLabels: map[string]string{"tier": "web"}, Taints: []string{"b:NoSchedule", "a:NoSchedule"}, CloudLabels: map[string]string{"team": "x"},
		AdditionalSecurityGroups: []string{"sg-2"}, Volumes: []kops.VolumeSpec{{Device: "/dev/b"}, {Device: "/dev/c"}},
	}}
	const hint, onGroup, onCluster = "k8s.io/cluster-autoscaler/node-template/", "InstanceGroup/g ", "Cluster/c "
	nodePool := with(t, pool, requirementsPath, "[{key: kubernetes.io/arch}, {key: node.kubernetes.io/instance-type}, {key: a, operator: NotIn}, {key: a/instance-cpu}]")
	ec2 := with(t, ec2Class, "spec.securityGroupSelectorTerms", "[{id: sg-1}, {id: sg-2}]",
		"spec.blockDeviceMappings", "[{deviceName: /dev/a, rootVolume: true}, {deviceName: /dev/c, ebs: {iops: 1}}]")
	gce := with(t, gceClass)
	for _, tc := range []struct {
		object     *unstructured.Unstructured
		path, want string
	}{
		{nodePool, "metadata.name", onGroup + "metadata.name"},
		{nodePool, "kind", onCluster + "metadata.annotations[kops-karpenter/settings].controller.crds"},
		{nodePool, "spec.limits.nodes", onGroup + "spec.maxSize"},
		{nodePool, labelsPath + ".tier", onGroup + "spec.nodeLabels[tier]"},
		{nodePool, "spec.template.spec.taints[0].effect", onGroup + "spec.taints[1]"},
		{nodePool, requirementsPath + "[0].values", onGroup + "spec.image"},
		{nodePool, requirementsPath + "[1]", onGroup + "spec.mixedInstancesPolicy.instances"},
		{nodePool, requirementsPath + "[2]", onGroup + "spec.mixedInstancesPolicy.instanceRequirements.excludedInstanceTypes"},
		{nodePool, requirementsPath + "[3]", onGroup + "spec.mixedInstancesPolicy.instanceRequirements"},
		{ec2, "spec.tags.team", onGroup + "spec.cloudLabels[team]"},
		{ec2, "spec.tags.org", onCluster + "spec.cloudLabels[org]"},
		{ec2, "spec.tags.Name", onGroup + "metadata.name"},
		{ec2, "spec.tags[" + hint + "label/tier]", onGroup + "spec.nodeLabels[tier]"},
		{ec2, "spec.tags[" + hint + "taint/b]", onGroup + "spec.taints[0]"},
		{ec2, "spec.securityGroupSelectorTerms[0].id", onGroup + "spec.securityGroupOverride"},
		{ec2, "spec.securityGroupSelectorTerms[1].id", onGroup + "spec.additionalSecurityGroups[0]"},
		{ec2, "spec.blockDeviceMappings[0].deviceName", onGroup + "spec.image"},
		{ec2, "spec.blockDeviceMappings[0].ebs.iops", onGroup + "spec.rootVolumeIops"},
		{ec2, "spec.blockDeviceMappings[1].ebs.iops", onGroup + "spec.volumes[1].iops"},
		{ec2, "spec.kubelet.kubeReserved.cpu", onGroup + "spec.kubelet.kubeReserved[cpu]"},
		{gce, "spec.disks[0].category", onGroup + "spec.rootVolumeType"},
		{gce, "spec.networkTags[0]", onCluster + "metadata.name"},
		{gce, "spec.labels.k8s-io-cluster-name", onCluster + "metadata.name"},
		{gce, "spec.serviceAccount", onCluster + "spec.cloudConfig.gceServiceAccount"},

		// A plan names the same fields as the causes of these paths.
		{ec2, "spec.blockDeviceMappings[0].ebs.encrypted", onGroup + "spec.rootVolumeEncryption"},
		{ec2, "spec.detailedMonitoring", onGroup + "spec.detailedInstanceMonitoring"},
		{ec2, "spec.associatePublicIPAddress", onGroup + "spec.associatePublicIp"},
		{gce, "spec.networkConfig.enablePrivateNodes", onGroup + "spec.associatePublicIp"},
		{gce, "spec.disks[0].provisionedIOPS", onGroup + "spec.rootVolumeIops"},
	} {
		f := groupSource{Driver: driverOf(tc.object), Cluster: cluster, Group: group}.Finding(tc.object, Problem{Path: tc.path})
		if got := f.Object + " " + f.Field; got != tc.want {
			t.Errorf("%s %s comes from %q, want %q", tc.object.GetKind(), tc.path, got, tc.want)
		}
	}
}
