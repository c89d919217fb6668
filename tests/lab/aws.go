package lab

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	s3types "github.com/aws/aws-sdk-go-v2/service/s3/types"

	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/policy"
)

// The images that exist in the lab's AWS. The example uses the first.
const (
	AMI      = "ami-0aaaaaaaaaaaaaaa1"
	NewerAMI = "ami-0aaaaaaaaaaaaaaa2"
	ArmAMI   = "ami-0bbbbbbbbbbbbbbb1"
)

// StateBucket holds the state store, on both clouds.
const StateBucket = "state"

const (
	awsRegion = "us-east-1"
	// The access key tells the proxy whether a command is calling, or the test or the cluster.
	commandKey = "command"
	labKey     = "lab"
)

// AWS is moto behind a proxy that mends its gaps.
type AWS struct {
	// Hooks sees the requests of the commands that the test runs, and not those of Karpenter, channels or the clients below.
	hooks.Hooks
	// Config makes a client for any other service.
	Config      aws.Config
	EC2         *ec2.Client
	S3          *s3.Client
	AutoScaling *autoscaling.Client

	lab     *Lab
	motoURL string
	// direct bypasses the proxy, for the proxy's own use. So do the clients of directConfig.
	direct       *ec2.Client
	directConfig aws.Config
	// turn gives moto one request at a time: its state has no locks.
	turn       sync.Mutex
	launches   int
	apiAddress string
	// onSale is nil while all of moto's instance types are.
	onSale []string
	// templates holds what each fleet's instances were launched with, of which moto keeps only a part.
	templates map[string]*ec2types.ResponseLaunchTemplateData
	// olderInstances holds, for each version of a launch template after its first, the instances that ran when it was made.
	olderInstances map[string][][]string
	// policies holds each role's statements until the next write to IAM.
	policies map[string]policy.Statements
	refusals []string
	// changes counts the requests that may have changed an instance, so that the kubelet asks moto only after one.
	changes   atomic.Int64
	listedAt  int64
	listed    []machine
	instances map[string]ec2types.Instance
	types     map[ec2types.InstanceType]ec2types.InstanceTypeInfo
}

// StartAWS starts moto and the proxy, creates the buckets of the example, and points commands at them.
func (l *Lab) StartAWS() *AWS {
	l.t.Helper()
	port := FreePort()
	moto := l.Exec(Command{
		Program: "moto_server",
		Args:    []string{"--host", "127.0.0.1", "--port", port},
		Env:     map[string]string{"MOTO_AMIS_PATH": l.WriteFile("moto/images.json", l.motoImages())},
	})
	a := &AWS{
		lab: l, motoURL: "http://127.0.0.1:" + port,
		types: map[ec2types.InstanceType]ec2types.InstanceTypeInfo{}, templates: map[string]*ec2types.ResponseLaunchTemplateData{},
		policies: map[string]policy.Statements{},
	}
	moto.waitUntil("an answer", func() error { return probe(l.t.Context(), http.DefaultClient, a.motoURL+"/moto-api/data.json") })

	proxy := httptest.NewServer(http.HandlerFunc(a.serve))
	l.t.Cleanup(func() {
		proxy.CloseClientConnections()
		proxy.Close()
	})
	a.Config = aws.Config{Region: awsRegion, Credentials: credentials.NewStaticCredentialsProvider(labKey, "secret", ""), BaseEndpoint: &proxy.URL}
	a.EC2 = ec2.NewFromConfig(a.Config)
	a.S3 = s3.NewFromConfig(a.Config, func(o *s3.Options) { o.UsePathStyle = true })
	a.AutoScaling = autoscaling.NewFromConfig(a.Config)
	a.directConfig = a.Config.Copy()
	a.directConfig.BaseEndpoint = &a.motoURL
	a.direct = ec2.NewFromConfig(a.directConfig)
	for _, bucket := range []string{StateBucket, "discovery"} {
		_, err := a.S3.CreateBucket(l.t.Context(), &s3.CreateBucketInput{Bucket: &bucket})
		l.must(err)
	}
	l.setenv(map[string]string{
		"AWS_ENDPOINT_URL": proxy.URL, "AWS_REGION": awsRegion, "AWS_ACCESS_KEY_ID": commandKey, "AWS_SECRET_ACCESS_KEY": "secret",
		"S3_ENDPOINT": proxy.URL, "S3_REGION": awsRegion, "S3_ACCESS_KEY_ID": commandKey, "S3_SECRET_ACCESS_KEY": "secret",
		"KOPS_STATE_STORE": a.stateStore(),
	})
	l.AWS, l.cloud = a, a
	return a
}

func (l *Lab) motoImages() string {
	var images []map[string]string
	for id, arch := range map[string]string{AMI: "x86_64", NewerAMI: "x86_64", ArmAMI: "arm64"} {
		images = append(images, map[string]string{
			"ami_id": id, "name": "lab/" + id, "architecture": arch,
			"virtualization_type": "hvm", "root_device_type": "ebs", "root_device_name": awsRootDevice,
		})
	}
	data, err := json.Marshal(images)
	l.must(err)
	return string(data)
}

// Instances returns the instances that are not terminated and carry each tag, written "key=value".
func (a *AWS) Instances(tags ...string) []ec2types.Instance {
	a.lab.t.Helper()
	var filters []ec2types.Filter
	for _, tag := range tags {
		key, value, _ := strings.Cut(tag, "=")
		filters = append(filters, filter("tag:"+key, value))
	}
	instances, err := liveInstances(a.lab.t.Context(), a.EC2, filters...)
	a.lab.must(err)
	return instances
}

// UserData returns an instance's user data.
func (a *AWS) UserData(instanceID string) string {
	a.lab.t.Helper()
	data, err := a.bootScript(a.lab.t.Context(), machine{name: instanceID})
	a.lab.must(err)
	return data
}

// LaunchTemplate returns the template from which Karpenter launched an instance, even if Karpenter has deleted it since.
// It is nil for any other instance.
func (a *AWS) LaunchTemplate(instanceID string) *ec2types.ResponseLaunchTemplateData {
	a.turn.Lock()
	defer a.turn.Unlock()
	return a.templates[instanceID]
}

// KarpenterInstance returns a launch with the tags that Karpenter gives an instance of a group. It never joins.
func KarpenterInstance(cluster, group string) *ec2.RunInstancesInput {
	var tags []ec2types.Tag
	for key, value := range map[string]string{
		"KubernetesCluster": cluster, "kops.k8s.io/instancegroup": group, "karpenter.sh/nodepool": group, "karpenter.k8s.aws/ec2nodeclass": group,
	} {
		tags = append(tags, ec2types.Tag{Key: &key, Value: &value})
	}
	return &ec2.RunInstancesInput{
		ImageId: aws.String(AMI), InstanceType: ec2types.InstanceTypeM5Large, MinCount: aws.Int32(1), MaxCount: aws.Int32(1),
		TagSpecifications: []ec2types.TagSpecification{{ResourceType: ec2types.ResourceTypeInstance, Tags: tags}},
	}
}

func filter(name string, values ...string) ec2types.Filter {
	return ec2types.Filter{Name: &name, Values: values}
}

func liveInstances(ctx context.Context, client *ec2.Client, filters ...ec2types.Filter) ([]ec2types.Instance, error) {
	filters = append(filters, filter("instance-state-name", "pending", "running", "stopping", "stopped", "shutting-down"))
	var instances []ec2types.Instance
	for pages := ec2.NewDescribeInstancesPaginator(client, &ec2.DescribeInstancesInput{Filters: filters}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, reservation := range page.Reservations {
			instances = append(instances, reservation.Instances...)
		}
	}
	return instances, nil
}

func (a *AWS) example() string    { return "aws.yaml" }
func (a *AWS) karpenter() Program { return Karpenter }
func (a *AWS) stateStore() string { return "s3://" + StateBucket }

func (a *AWS) clusterEnv() map[string]string {
	// moto has no prices. In an isolated VPC, Karpenter takes them from a table of its own.
	return map[string]string{"AWS_ACCESS_KEY_ID": labKey, "S3_ACCESS_KEY_ID": labKey, "ISOLATED_VPC": "true"}
}

func (a *AWS) readState(ctx context.Context, key string) ([]byte, error) {
	object, err := a.S3.GetObject(ctx, &s3.GetObjectInput{Bucket: aws.String(StateBucket), Key: &key})
	if _, missing := errors.AsType[*s3types.NoSuchKey](err); missing {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer object.Body.Close()
	return io.ReadAll(object.Body)
}

func (a *AWS) stateKeys(ctx context.Context) ([]string, error) {
	var keys []string
	for pages := s3.NewListObjectsV2Paginator(a.S3, &s3.ListObjectsV2Input{Bucket: aws.String(StateBucket)}); pages.HasMorePages(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, err
		}
		for _, object := range page.Contents {
			keys = append(keys, *object.Key)
		}
	}
	return keys, nil
}

func (a *AWS) bootScript(ctx context.Context, m machine) (string, error) {
	out, err := a.EC2.DescribeInstanceAttribute(ctx, &ec2.DescribeInstanceAttributeInput{InstanceId: &m.name, Attribute: ec2types.InstanceAttributeNameUserData})
	if err != nil || out.UserData == nil {
		return "", err
	}
	data, err := base64.StdEncoding.DecodeString(aws.ToString(out.UserData.Value))
	return string(data), err
}

func (a *AWS) machines(ctx context.Context) ([]machine, error) {
	changes := a.changes.Load()
	if changes == a.listedAt {
		return a.listed, nil
	}
	instances, err := liveInstances(ctx, a.EC2, filter("tag:KubernetesCluster", ClusterName))
	if err != nil {
		return nil, err
	}
	machines := make([]machine, len(instances))
	a.instances = map[string]ec2types.Instance{}
	for i, instance := range instances {
		a.instances[*instance.InstanceId] = instance
		if machines[i], err = a.machine(ctx, instance); err != nil {
			return nil, err
		}
	}
	a.listed, a.listedAt = machines, changes
	return machines, nil
}

// machine describes an instance, with the labels that kops-controller takes from its tags.
func (a *AWS) machine(ctx context.Context, instance ec2types.Instance) (machine, error) {
	info, known := a.types[instance.InstanceType]
	if !known {
		out, err := a.EC2.DescribeInstanceTypes(ctx, &ec2.DescribeInstanceTypesInput{InstanceTypes: []ec2types.InstanceType{instance.InstanceType}})
		if err != nil {
			return machine{}, err
		}
		info = out.InstanceTypes[0]
		a.types[instance.InstanceType] = info
	}
	m := machine{
		name:         *instance.InstanceId,
		boot:         *instance.InstanceId,
		providerID:   fmt.Sprintf("aws:///%s/%s", *instance.Placement.AvailabilityZone, *instance.InstanceId),
		running:      instance.State.Name == ec2types.InstanceStateNameRunning,
		region:       awsRegion,
		zone:         *instance.Placement.AvailabilityZone,
		instanceType: string(instance.InstanceType),
		arm:          info.ProcessorInfo.SupportedArchitectures[0] == ec2types.ArchitectureTypeArm64,
		cpus:         int64(*info.VCpuInfo.DefaultVCpus),
		memoryMiB:    *info.MemoryInfo.SizeInMiB,
		labels:       map[string]string{},
	}
	for _, tag := range instance.Tags {
		key, value := aws.ToString(tag.Key), aws.ToString(tag.Value)
		if label, ok := strings.CutPrefix(key, "k8s.io/cluster-autoscaler/node-template/label/"); ok {
			m.labels[label] = value
		}
		switch key {
		case "kops.k8s.io/instancegroup":
			m.group = value
		case "k8s.io/role/control-plane":
			m.controlPlane = true
		case "karpenter.sh/nodepool":
			m.karpenter = true
		}
	}
	return m, nil
}
