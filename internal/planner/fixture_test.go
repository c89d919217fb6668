package planner

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	awsapis "github.com/aws/karpenter-provider-aws/pkg/apis"
	"github.com/awslabs/operatorpkg/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud/aws"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
)

const awsClass = `
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
metadata: {name: web, labels: {kops-karpenter/instance-group: web}}
spec:
  amiFamily: Custom
  amiSelectorTerms: [{id: ami-1}]
  subnetSelectorTerms: [{id: subnet-a}, {id: subnet-b}]
  securityGroupSelectorTerms: [{id: sg-1}]
  instanceProfile: nodes
  tags: {team: shop}
  blockDeviceMappings: [{deviceName: /dev/xvda, rootVolume: true, ebs: {volumeSize: 128Gi}}]
  #class
  userData: SCRIPT
---`

const gceClass = `
apiVersion: karpenter.k8s.gcp/v1alpha1
kind: GCENodeClass
metadata: {name: web, labels: {kops-karpenter/instance-group: web}}
spec:
  imageSelectorTerms: [{id: projects/p/global/images/one}]
  disks: [{boot: true, category: pd-standard, sizeGiB: 128}]
  networkTags: [a, b]
  networkConfig: {subnetwork: main}
  metadata: {ssh-keys: "admin: key"}
  #class
  startupScript: SCRIPT
---`

const pool = `
apiVersion: karpenter.sh/v1
kind: NodePool
metadata: {name: web, labels: {kops-karpenter/instance-group: web}}
spec:
  limits: {nodes: "10"}
  disruption: {consolidateAfter: 1m, budgets: [{nodes: "50%"}]}
  template:
    metadata: {labels: {tier: web}}
    spec:
      nodeClassRef: {group: karpenter.k8s.aws, kind: EC2NodeClass, name: web}
      taints: [{key: a, effect: NoSchedule}, {key: b, effect: NoSchedule}]
      #template
      requirements:
      - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.large, c5.large]}
      #requirement
`

const config = `KubernetesVersion: 1.34.3
Assets: {amd64: [kubelet-1.34.3]}
KubeletConfig: {maxPods: 110}
FileAssets: [{name: token, content: first-secret}]
Hooks: [[{name: h, manifest: first-secret}]]
#config
`

const script = `#!/bin/bash
NODEUP_URL_AMD64=https://example.com/1.37.0/nodeup
cat > conf/kube_env.yaml << '__EOF_KUBE_ENV'
APIServerIPs: [10.0.0.1]
NodeupConfigHash: HASH
__EOF_KUBE_ENV
echo "== nodeup node config done =="
`

// side builds one group from the texts above, with pairs of replacements.
func side(t *testing.T, objects string, edits ...string) Side {
	t.Helper()
	for i := 0; i < len(edits); i += 2 {
		if !strings.Contains(objects+config+script, edits[i]) {
			t.Fatalf("there is no %q to replace", edits[i])
		}
	}
	edit := strings.NewReplacer(edits...).Replace
	edited := []byte(edit(config))
	userData := strings.Replace(edit(script), "HASH", published.HashOfConfig(edited), 1)
	manifest, err := published.ParseManifest([]byte(strings.Replace(edit(objects), "SCRIPT", fmt.Sprintf("%q", userData), 1)))
	if err != nil {
		t.Fatal(err)
	}
	return Side{Manifest: manifest, Configs: map[string][]byte{"web": edited}}
}

var validator = sync.OnceValues(func() (addon.Schemas, error) {
	crds, err := addon.ParseObjects(fmt.Appendf(nil, "%s\n---\n%s", awsapis.NodePoolCRD, awsapis.EC2NodeClassCRD))
	if err != nil {
		return nil, err
	}
	return addon.NewSchemas(crds)
})

func compute(t *testing.T, in Input) *Result {
	t.Helper()
	v, err := validator()
	if err != nil {
		t.Fatal(err)
	}
	in.Default = v.Default
	if in.Driver == nil {
		in.Driver = aws.Driver{}
	}
	p, err := Compute(in)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func claim(pool, instanceType, zone string, conditions ...string) *karpv1.NodeClaim {
	c := &karpv1.NodeClaim{}
	c.Labels = map[string]string{karpv1.NodePoolLabelKey: pool, "node.kubernetes.io/instance-type": instanceType, "topology.kubernetes.io/zone": zone}
	c.Status.ImageID = "ami-1"
	for _, name := range append(conditions, karpv1.ConditionTypeLaunched, karpv1.ConditionTypeInitialized) {
		c.Status.Conditions = append(c.Status.Conditions, status.Condition{Type: name, Status: metav1.ConditionTrue})
	}
	return c
}
