package integration

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"strings"
	"testing"

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/kops/pkg/assets"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

type cloudWithoutTypes struct{ awsup.AWSCloud }

var errAsked = errors.New("the cloud was asked")

func (cloudWithoutTypes) DescribeInstanceType(string) (*ec2types.InstanceTypeInfo, error) {
	return nil, errAsked
}

func TestStandInsDoNotOutliveTheWorld(t *testing.T) {
	genuine := strings.Repeat("ab", 32)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { must(w.Write([]byte(genuine))) }))
	defer server.Close()
	hash := func() string {
		return must(assets.NewAssetBuilder(vfs.Context, nil, false).RemapFile(must(url.Parse(server.URL+"/nodeup")), nil)).SHAValue.Hex()
	}

	w := start(t, example(t, "aws"))
	if hash() == genuine {
		t.Error("the simulation opened a connection")
	}
	must(awsup.GetMachineTypeInfo(w.Cloud.(awsup.AWSCloud), "m5.large"))
	w.Close()

	if hash() != genuine {
		t.Error("kOps still has the stand-in hash")
	}
	if _, err := awsup.GetMachineTypeInfo(cloudWithoutTypes{}, "m5.large"); !errors.Is(err, errAsked) {
		t.Error("kOps still has the stand-in instance type")
	}
}

func TestRenderGivesTheSameBytesAndKeepsItsInput(t *testing.T) {
	for _, cloud := range []string{"aws", "gce"} {
		spec := example(t, cloud, `ssh: true`)
		first := must(cloudup.RenderFiles(t.Context(), spec))
		t.Setenv("S3_ENDPOINT", "http://127.0.0.1:1")
		if second := must(cloudup.RenderFiles(t.Context(), spec)); !reflect.DeepEqual(first, second) {
			t.Errorf("%s: two renders differ", cloud)
		}
		if !reflect.DeepEqual(spec, example(t, cloud, `ssh: true`)) {
			t.Errorf("%s: the render changed its input", cloud)
		}
		for location, data := range first.Files {
			if strings.Contains(string(data), "PRIVATE KEY") || strings.Contains(string(data), "memfs://") {
				t.Errorf("%s: %s holds a private key or a simulated address", cloud, location)
			}
		}
	}
}
