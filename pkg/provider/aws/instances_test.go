package aws

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	awssdk "github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/google/go-cmp/cmp"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// instancesBehind returns the instances of a.example.com, through the real client.
// answer returns the body of a response, or an error code.
func instancesBehind(t *testing.T, answer func(form url.Values) (body, code string)) provider.Instances {
	server := smithyhttp.ClientDoFunc(func(r *http.Request) (*http.Response, error) {
		w := httptest.NewRecorder()
		if err := r.ParseForm(); err != nil {
			t.Error(err)
		}
		body, code := answer(r.Form)
		if code != "" {
			w.WriteHeader(http.StatusBadRequest)
			body = "<Errors><Error><Code>" + code + "</Code><Message>refused</Message></Error></Errors>"
		}
		fmt.Fprintf(w, "<Response>%s</Response>", body)
		return w.Result(), nil
	})
	return NewInstances(ec2.New(ec2.Options{
		Region: "us-east-1", BaseEndpoint: new("http://127.0.0.1"), HTTPClient: server, Credentials: awssdk.AnonymousCredentials{},
		Retryer: retry.AddWithMaxBackoffDelay(retry.NewStandard(), time.Millisecond),
	}), "a.example.com")
}

func instancesPage(next, id, state string, tags ...string) string {
	page := "<nextToken>" + next + "</nextToken>"
	if id == "" {
		return page
	}
	page += "<reservationSet><item><instancesSet><item><instanceId>" + id + "</instanceId><instanceState><name>" + state + "</name></instanceState>" +
		"<placement><availabilityZone>us-east-1a</availabilityZone></placement><instanceLifecycle>spot</instanceLifecycle><tagSet>"
	for tag := range slices.Chunk(tags, 2) {
		page += "<item><key>" + tag[0] + "</key><value>" + tag[1] + "</value></item>"
	}
	return page + "</tagSet></item></instancesSet></item></reservationSet>"
}

func TestListInstancesReadsEveryPage(t *testing.T) {
	pages := map[string]string{
		"":  instancesPage("2", "i-1", "stopped", instanceTagNodePool, "web-burst", instanceTagGroup, "web"),
		"2": instancesPage("3", "", ""),
		"3": instancesPage("4", "i-2", "running", instanceTagNodePool, "web", instanceTagAutoscaling, "nodes"),
		"4": instancesPage("", "i-3", "shutting-down", instanceTagNodePool, "web"),
	}
	throttled := false
	got, err := instancesBehind(t, func(form url.Values) (string, string) {
		if form.Get("Filter.1.Name") != "tag:KubernetesCluster" || form.Get("Filter.1.Value.1") != "a.example.com" {
			t.Errorf("the query is not limited to the cluster: %v", form)
		}
		if form.Get("NextToken") == "3" && !throttled {
			throttled = true
			return "", "RequestLimitExceeded"
		}
		return pages[form.Get("NextToken")], ""
	}).List(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	want := []provider.Instance{
		{ID: "i-1", ProviderID: "aws:///us-east-1a/i-1", Group: "web", NodePool: "web-burst", State: provider.InstanceStopped, Zone: "us-east-1a", Spot: true},
		{ID: "i-3", ProviderID: "aws:///us-east-1a/i-3", NodePool: "web", State: provider.InstanceTerminating, Zone: "us-east-1a", Spot: true},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}

func TestListInstancesIsNeverPartial(t *testing.T) {
	got, err := instancesBehind(t, func(form url.Values) (string, string) {
		if form.Has("NextToken") {
			return "", "RequestLimitExceeded"
		}
		return instancesPage("2", "i-1", "running"), ""
	}).List(t.Context())
	if got != nil || err == nil || !strings.Contains(err.Error(), "RequestLimitExceeded") {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestDeleteInstancesGetsPastThoseThatSpoilABatch(t *testing.T) {
	var all []provider.Instance
	for i := range 250 {
		all = append(all, provider.Instance{ID: "i-" + strconv.Itoa(i)})
	}
	terminated, calls := 0, 0
	err := instancesBehind(t, func(form url.Values) (string, string) {
		calls++
		var ids []string
		for i := 1; form.Has("InstanceId." + strconv.Itoa(i)); i++ {
			ids = append(ids, form.Get("InstanceId."+strconv.Itoa(i)))
		}
		switch {
		case slices.Contains(ids, "i-7"):
			return "", "InvalidInstanceID.NotFound"
		case slices.Contains(ids, "i-150"):
			return "", "OperationNotPermitted"
		}
		terminated += len(ids)
		return "", ""
	}).Delete(t.Context(), all)
	if err == nil || !strings.HasPrefix(err.Error(), "terminating i-150:") || strings.Contains(err.Error(), "i-7") {
		t.Errorf("want an error for the protected instance alone, got %v", err)
	}
	if terminated != 248 || calls > 35 {
		t.Errorf("terminated %d of 248 instances in %d calls", terminated, calls)
	}
}

func TestDeleteLaunchTemplatesOfOneClass(t *testing.T) {
	template := func(id string) string {
		return "<launchTemplates><item><launchTemplateId>" + id + "</launchTemplateId><launchTemplateName>name-" + id + "</launchTemplateName></item></launchTemplates>"
	}
	deleted, err := instancesBehind(t, func(form url.Values) (string, string) {
		switch {
		case form.Get("LaunchTemplateId") == "lt-1":
			return "", "InvalidLaunchTemplateId.NotFound"
		case form.Has("LaunchTemplateId"):
			return "", ""
		case form.Get("Filter.1.Value.1") != "a.example.com" || form.Get("Filter.2.Value.1") != "web":
			t.Errorf("the query is not limited to the class: %v", form)
		case form.Has("NextToken"):
			return template("lt-2"), ""
		}
		return template("lt-1") + "<nextToken>2</nextToken>", ""
	}).DeleteLaunchTemplates(t.Context(), "web")
	if err != nil || !slices.Equal(deleted, []string{"name-lt-2"}) {
		t.Errorf("got %v, %v", deleted, err)
	}
}
