// Command library renders a spec file with the exported packages alone. verify-install.sh builds it in a module of its own.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kopscodecs"
	"k8s.io/kops/util/pkg/text"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

func main() {
	data, err := os.ReadFile(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	var spec cloudup.Spec
	for _, document := range text.SplitContentToSections(data) {
		object, _, err := kopscodecs.Decode(document, nil)
		if err != nil {
			log.Fatal(err)
		}
		switch object := object.(type) {
		case *kops.Cluster:
			spec.Cluster = object
		case *kops.InstanceGroup:
			spec.InstanceGroups = append(spec.InstanceGroups, object)
		}
	}

	result, err := cloudup.Render(context.Background(), spec)
	if err != nil {
		log.Fatal(err)
	}
	for _, object := range result.Objects {
		document, err := yaml.Marshal(object.Object)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("---\n%s", document)
	}
}
