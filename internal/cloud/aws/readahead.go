package aws

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httputil"
	"regexp"
	"strings"
	"sync"

	awsmiddleware "github.com/aws/aws-sdk-go-v2/aws/middleware"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	"github.com/aws/aws-sdk-go-v2/service/eventbridge"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	"github.com/samber/lo"
	"golang.org/x/sync/errgroup"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awstasks"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	"k8s.io/kops/util/pkg/awsinterfaces"

	"github.com/kops-karpenter/kops-karpenter/internal/progress"
)

// readOnceCloud is kOps's cloud with clients that send each read once. kOps lists the load balancers five times in an update,
// and a security group's rules once for each rule.
type readOnceCloud struct {
	awsup.AWSCloud
	ec2     *ec2.Client
	iam     *iam.Client
	elb     *elasticloadbalancingv2.Client
	events  *eventbridge.Client
	account func() ([2]string, error)
}

func (c readOnceCloud) EC2() awsinterfaces.EC2API                 { return c.ec2 }
func (c readOnceCloud) IAM() awsinterfaces.IAMAPI                 { return c.iam }
func (c readOnceCloud) ELBV2() awsinterfaces.ELBV2API             { return c.elb }
func (c readOnceCloud) EventBridge() awsinterfaces.EventBridgeAPI { return c.events }

func (c readOnceCloud) AccountInfo(context.Context) (id, partition string, _ error) {
	account, err := c.account()
	return account[0], account[1], err
}

func (Driver) ReadAhead(ctx context.Context, given fi.Cloud, cluster *kops.Cluster) fi.Cloud {
	client, err := clientOf(given)
	if err != nil {
		return given
	}
	// A mock has other clients, and no network to wait for.
	ec2Client, isReal := client.EC2().(*ec2.Client)
	if !isReal {
		return given
	}
	config := client.Config()
	config.HTTPClient = &readOnce{next: ec2Client.Options().HTTPClient, until: ctx.Done()}
	c := readOnceCloud{
		AWSCloud: client, ec2: ec2.NewFromConfig(config), iam: iam.NewFromConfig(config),
		elb: elasticloadbalancingv2.NewFromConfig(config), events: eventbridge.NewFromConfig(config),
		account: progress.Start(func() ([2]string, error) {
			id, partition, err := client.AccountInfo(ctx)
			return [2]string{id, partition}, err
		}),
	}
	// These are the longest chains of requests that need only the cluster's name. A failure is left to whoever needs the answer.
	go c.readRoles(ctx, cluster.Name)
	if tasks, err := fi.NewCloudupContext(ctx, fi.DeletionProcessingModeIgnore, nil, cluster, c, nil, nil, nil, nil); err == nil {
		go (&awstasks.VPC{Name: &cluster.Name, ID: lo.EmptyableToPtr(cluster.Spec.Networking.NetworkID)}).Find(tasks) //nolint:errcheck // See above.
	}
	if cluster.Spec.API.LoadBalancer != nil {
		go awsup.ListELBV2LoadBalancers(ctx, c) //nolint:errcheck // See above.
		go awsup.ListELBV2TargetGroups(ctx, c)  //nolint:errcheck // See above.
	}
	return c
}

// readRoles asks at once for the roles that kOps reads in turn when it looks for some to delete.
func (c readOnceCloud) readRoles(ctx context.Context, clusterName string) {
	for pages := iam.NewListRolesPaginator(c.iam, &iam.ListRolesInput{}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return
		}
		var reads errgroup.Group
		reads.SetLimit(progress.ParallelCalls)
		for _, role := range page.Roles {
			if strings.HasSuffix(fi.ValueOf(role.RoleName), "."+clusterName) {
				reads.Go(func() error { return second(c.iam.GetRole(ctx, &iam.GetRoleInput{RoleName: role.RoleName})) })
			}
		}
		if reads.Wait() != nil {
			return
		}
	}
}

func second[T any](_ T, err error) error { return err }

// readOnce is an HTTP client that repeats its answer to a read, until a channel is closed.
// It keeps bytes, because kOps's tasks change the values that they are given.
type readOnce struct {
	next    ec2.HTTPClient
	until   <-chan struct{}
	answers sync.Map
}

type answer struct {
	sync.Mutex
	text []byte
}

var readOperation = regexp.MustCompile(`^(Describe|Get|List)`)

func (c *readOnce) Do(r *http.Request) (*http.Response, error) {
	select {
	case <-c.until:
		return c.next.Do(r)
	default:
	}
	operation := awsmiddleware.GetOperationName(r.Context())
	if !readOperation.MatchString(operation) || r.Body == nil {
		return c.next.Do(r)
	}
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	entry, _ := c.answers.LoadOrStore([3]string{r.URL.String(), operation, string(body)}, &answer{})
	kept := entry.(*answer)
	kept.Lock()
	defer kept.Unlock()
	if kept.text != nil {
		return http.ReadResponse(bufio.NewReader(bytes.NewReader(kept.text)), r)
	}
	response, err := c.next.Do(r)
	if err == nil && response.StatusCode == http.StatusOK {
		kept.text, err = httputil.DumpResponse(response, true)
	}
	return response, err
}
