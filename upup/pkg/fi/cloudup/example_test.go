package cloudup_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"maps"
	"os"
	"slices"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kopscodecs"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/pkg/model/iam"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/fitasks"

	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// readSpec decodes one of the example clusters with kOps's codecs.
func readSpec(name string) ops.Spec {
	data, err := os.ReadFile("../../../../docs/examples/" + name)
	if err != nil {
		log.Fatal(err)
	}
	var spec ops.Spec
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
}

// scriptBuilder returns what kOps's own builders are given. A graph that is to be run also needs
// populated specs, NodeUpAssets from nodemodel.BuildNodeUpAssets and a NodeUpConfigBuilder from nodemodel.NewNodeUpConfigBuilder.
func scriptBuilder(spec ops.Spec) *model.BootstrapScriptBuilder {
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
