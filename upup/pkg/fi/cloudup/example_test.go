package cloudup_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"
	"time"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple/vfsclientset"
	"k8s.io/kops/pkg/kopscodecs"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/pkg/model/iam"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/fitasks"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// readSpec decodes one of the example clusters with kOps's codecs.
func readSpec(name string) cloudup.Spec {
	data, err := os.ReadFile("../../../../docs/examples/" + name)
	if err != nil {
		log.Fatal(err)
	}
	var spec cloudup.Spec
	for document := range bytes.SplitSeq(data, []byte("\n---\n")) {
		switch object, _, err := kopscodecs.Decode(document, nil); object := object.(type) {
		case *kops.Cluster:
			spec.Cluster = object
		case *kops.InstanceGroup:
			spec.InstanceGroups = append(spec.InstanceGroups, object)
		default:
			log.Fatal(err)
		}
	}
	return spec
}

func ExampleRender() {
	result, err := cloudup.Render(context.Background(), readSpec("aws.yaml"))
	if err != nil {
		log.Fatal(err)
	}
	for _, object := range result.Objects {
		fmt.Println(object.GetKind(), object.GetName())
	}
	// Output:
	// EC2NodeClass general
	// NodePool general
	// EC2NodeClass ingress
	// NodePool ingress
	// NodePool ingress-us-east-1b
}

// scriptBuilder returns what kOps's own builders are given. A graph that is to be run also needs
// populated specs, NodeUpAssets from nodemodel.BuildNodeUpAssets and a NodeUpConfigBuilder from nodemodel.NewNodeUpConfigBuilder.
func scriptBuilder(spec cloudup.Spec) *model.BootstrapScriptBuilder {
	return &model.BootstrapScriptBuilder{
		Lifecycle: fi.LifecycleSync,
		KopsModelContext: &model.KopsModelContext{
			IAMModelContext: iam.IAMModelContext{Cluster: spec.Cluster},
			InstanceGroups:  spec.InstanceGroups, AllInstanceGroups: spec.InstanceGroups,
		},
	}
}

// printFiles builds a graph, and prints the files that it would write.
func printFiles(builders ...fi.CloudupModelBuilder) {
	loader := &stock.Loader{Builders: builders}
	loader.Init()
	tasks, err := loader.BuildTasks(context.Background(), nil)
	if err != nil {
		log.Fatal(err)
	}
	for _, key := range slices.Sorted(maps.Keys(tasks)) {
		if file, ok := tasks[key].(*fitasks.ManagedFile); ok {
			fmt.Println(*file.Location)
		}
	}
}

func ExampleAWSModelBuilder() {
	printFiles(&cloudup.AWSModelBuilder{BootstrapScriptBuilder: scriptBuilder(readSpec("aws.yaml"))})
	// Output:
	// igconfig/node/general/nodeupconfig.yaml
	// igconfig/node/ingress/nodeupconfig.yaml
	// igconfig/node/general/nodeupscript.sh
	// igconfig/node/ingress/nodeupscript.sh
}

func ExampleGCEModelBuilder() {
	printFiles(&cloudup.GCEModelBuilder{BootstrapScriptBuilder: scriptBuilder(readSpec("gce.yaml"))})
	// Output:
	// igconfig/node/general/nodeupconfig.yaml
	// igconfig/node/ingress/nodeupconfig.yaml
	// igconfig/node/general/nodeupscript.sh
	// igconfig/node/ingress/nodeupscript.sh
}

// This needs the credentials of a running cluster.
func ExampleClient_RollingUpdate() {
	ctx := context.Background()
	store, err := vfs.Context.BuildVfsPath("s3://state")
	if err != nil {
		log.Fatal(err)
	}
	client := &cloudup.Client{Clientset: vfsclientset.NewVFSClientset(vfs.Context, store), ClusterName: "shop.example.com"}

	// Replace one node, and watch its workloads for two minutes.
	options := ops.RollOptions{Yes: true, Groups: []string{"general"}, MaxNodes: 1, Soak: 2 * time.Minute}
	if _, err := client.RollingUpdate(ctx, options); err != nil {
		log.Print(err)
		if _, err := client.Rollback(ctx, ops.RollbackOptions{Yes: true, Groups: options.Groups}); err != nil {
			log.Fatal(err)
		}
		return
	}
	// They are well, so replace the others.
	options.MaxNodes = 0
	if _, err := client.RollingUpdate(ctx, options); err != nil {
		log.Fatal(err)
	}
}

// Client.Snapshot takes a snapshot of a running cluster. This one comes from a file.
func ExampleSnapshot_Diff() {
	file, err := os.Open("../../../../tests/integration/released/snapshot-1/snapshot.json")
	if err != nil {
		log.Fatal(err)
	}
	defer file.Close()
	snapshot, err := cloudup.ReadSnapshot(file)
	if err != nil {
		log.Fatal(err)
	}

	// A pod of the Deployment "web" has its volume in the zone of subnet a.
	from, to := readSpec("aws.yaml"), readSpec("aws.yaml")
	to.InstanceGroups[1].Spec.Subnets = []string{"b"}
	result, err := snapshot.Diff(context.Background(), from, to)
	if err != nil {
		log.Fatal(err)
	}
	for _, group := range result.Plan.Groups {
		if group.Forecast != nil {
			for _, pods := range group.Forecast.Unschedulable {
				fmt.Printf("%s: %s would find no node: %s\n", group.Name, pods.Subject(), pods.Reason)
			}
		}
	}
	// Output:
	// general: 1 pod of Deployment shop/web would find no node: in general, the pod's volume is in zone us-east-1a, and the group's nodes are not (spec.subnets or spec.zones); no other group can take it
}
