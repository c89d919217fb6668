package aws

import (
	"encoding/json"
	"strings"
	"testing"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/model/iam"
)

func TestOperatorRoleReadsNoSecrets(t *testing.T) {
	cluster := &kops.Cluster{Spec: kops.ClusterSpec{ConfigStore: kops.ConfigStoreSpec{Base: "s3://state/prod/k8s.example.com/"}}}
	policy, err := operatorRole{}.BuildAWSPolicy(&iam.PolicyBuilder{Cluster: cluster, Partition: "aws-cn"})
	if err != nil {
		t.Fatal(err)
	}
	got, err := json.Marshal(policy.Statement[:2])
	if err != nil {
		t.Fatal(err)
	}
	want := strings.ReplaceAll(`[{"Action":"s3:GetObject","Effect":"Allow","Resource":["@/addons/bootstrap-channel.yaml","@/addons/karpenter.sh/k8s-1.19.yaml",`+
		`"@/cluster-completed.spec","@/igconfig/node/*/nodeupconfig.yaml"]},`+
		`{"Action":["s3:GetBucketLocation","s3:ListBucket"],"Effect":"Allow","Resource":"arn:aws-cn:s3:::state"}]`, "@", "arn:aws-cn:s3:::state/prod/k8s.example.com")
	if string(got) != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
