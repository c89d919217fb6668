package integration

import (
	"io"
	"strings"
	"testing"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/assets"
	"k8s.io/kops/pkg/model"
	"k8s.io/kops/pkg/model/iam"
	"k8s.io/kops/pkg/nodemodel"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"
	"k8s.io/kops/upup/pkg/fi/fitasks"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// Another program adds a builder to a graph in which kOps has made a cloud group of the group, and runs that with kOps's executor.
func TestModelBuildersInAnotherProgramsGraph(t *testing.T) {
	for _, cloud := range []string{"aws", "gce"} {
		t.Run(cloud, func(t *testing.T) {
			w := start(t, example(t, cloud, inMemory, withoutKarpenter))
			command := &stock.ApplyClusterCmd{Cloud: w.Cloud, Clientset: w.Clientset, Cluster: w.Cluster, InstanceGroups: w.InstanceGroups, TargetName: "none"}
			if _, err := command.Run(t.Context()); len(command.TaskMap) == 0 {
				t.Fatal(err)
			}
			general := command.InstanceGroups[1]
			general.Spec.Manager = kops.InstanceManagerKarpenter
			files := assets.NewAssetBuilder(vfs.Context, nil, false)
			scripts := &model.BootstrapScriptBuilder{
				KopsModelContext: &model.KopsModelContext{
					IAMModelContext: iam.IAMModelContext{Cluster: command.Cluster}, InstanceGroups: command.InstanceGroups, AllInstanceGroups: command.InstanceGroups,
				},
				Lifecycle:           fi.LifecycleSync,
				NodeUpAssets:        must(nodemodel.BuildNodeUpAssets(t.Context(), files)).NodeUpAssets,
				NodeUpConfigBuilder: must(nodemodel.NewNodeUpConfigBuilder(command.Cluster, files, "")),
			}
			builder := map[string]fi.CloudupModelBuilder{
				"aws": &cloudup.AWSModelBuilder{BootstrapScriptBuilder: scripts}, "gce": &cloudup.GCEModelBuilder{BootstrapScriptBuilder: scripts},
			}[cloud]
			if err := builder.Build(&fi.CloudupModelBuilderContext{Tasks: command.TaskMap}); err != nil {
				t.Fatal(err)
			}
			for key := range command.TaskMap {
				if strings.Contains(key, "general") && !strings.HasPrefix(key, "ManagedFile/") {
					t.Errorf("%s is still in the graph", key)
				}
			}

			context := must(fi.NewCloudupContext(t.Context(), fi.DeletionProcessingModeIgnore, fi.NewCloudupDryRunTarget(files, false, io.Discard), command.Cluster, w.Cloud,
				must(w.Clientset.KeyStore(w.Cluster)), must(w.Clientset.SecretStore(w.Cluster)), must(w.Clientset.ConfigBaseFor(w.Cluster)), command.TaskMap))
			if err := context.RunTasks(*impatient); err != nil {
				t.Fatal(err)
			}
			contents := func(name string) string {
				return must(fi.ResourceAsString(command.TaskMap["ManagedFile/"+name+"-general"].(*fitasks.ManagedFile).Contents))
			}
			config := contents("nodeupconfig")
			if !strings.Contains(config, "karpenter.sh/unregistered=:NoExecute") || must(published.ConfigHash(contents("nodeupscript"))) != published.HashOfConfig([]byte(config)) {
				t.Errorf("the config lacks the taint, or the script holds another's hash:\n%s", config)
			}
		})
	}
}
