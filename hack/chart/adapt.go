package main

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/types"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/kustomize/kyaml/kio"
	"sigs.k8s.io/kustomize/kyaml/yaml"
	sigsyaml "sigs.k8s.io/yaml"
)

// adapt fits a chart's objects to a kOps cluster and serializes them.
func adapt(objects []*yaml.RNode, o options) ([]byte, error) {
	container, err := controllerContainer(objects)
	if err != nil {
		return nil, err
	}
	if err := checkProvider(container, o.cloud); err != nil {
		return nil, err
	}
	if err := rename(container); err != nil {
		return nil, err
	}
	if o.cloud == "gce" {
		if err := dropCertificateRights(objects); err != nil {
			return nil, err
		}
	}
	if o.image != "" {
		if err := container.PipeE(yaml.SetField("image", yaml.NewStringRNode(o.image))); err != nil {
			return nil, err
		}
	}

	placement, err := kopsFiles.ReadFile("kops/deployment-patch.yaml")
	if err != nil {
		return nil, err
	}
	patches := []types.Patch{{Patch: string(placement)}}
	for _, path := range o.patches {
		patch, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("-patch: %w", err)
		}
		patches = append(patches, types.Patch{Patch: string(patch)})
	}
	return kustomize(objects, patches)
}

// controllerContainer finds the container that runs Karpenter. Charts put it ahead of any sidecar.
func controllerContainer(objects []*yaml.RNode) (*yaml.RNode, error) {
	i := slices.IndexFunc(objects, func(o *yaml.RNode) bool {
		return o.GetKind() == "Deployment" && o.GetNamespace() == namespace && o.GetName() == releaseName
	})
	if i < 0 {
		return nil, fmt.Errorf("the chart renders no Deployment %s/%s; is it the chart of a Karpenter controller?", namespace, releaseName)
	}
	container, err := objects[i].Pipe(yaml.Lookup("spec", "template", "spec", "containers", "0"))
	if err == nil && container == nil {
		err = errors.New("the chart's Deployment has no container")
	}
	return container, err
}

// checkProvider catches a chart that ignored our values: one for another cloud, or one that needs GKE.
func checkProvider(container *yaml.RNode, cloud string) error {
	variable, remedy := "INTERRUPTION_QUEUE", "Is it the chart of the AWS provider?"
	if cloud == "gce" {
		variable, remedy = "PROVISION_MODE", "Use a version of the GCP provider that has self-hosted mode"
	}
	entry, err := container.Pipe(yaml.Lookup("env", "[name="+variable+"]"))
	if err == nil && entry == nil {
		err = fmt.Errorf("the chart does not set %s. %s", variable, remedy)
	}
	return err
}

// rename gives the container the name that the Cluster's settings address it by.
func rename(container *yaml.RNode) error {
	old := yaml.GetValue(container.Field("name").Value)
	env, err := container.Pipe(yaml.Lookup("env"))
	if err != nil {
		return err
	}
	err = env.VisitElements(func(variable *yaml.RNode) error {
		reference, err := variable.Pipe(yaml.Lookup("valueFrom", "resourceFieldRef", "containerName"))
		if yaml.GetValue(reference) == old {
			reference.YNode().Value = containerName
		}
		return err
	})
	if err != nil {
		return err
	}
	return container.PipeE(yaml.SetField("name", yaml.NewStringRNode(containerName)))
}

// dropCertificateRights takes away the right to approve kubelet certificates, which the GCP provider uses on GKE alone.
func dropCertificateRights(objects []*yaml.RNode) error {
	for _, object := range objects {
		rules := object.Field("rules")
		if object.GetKind() != "ClusterRole" || rules == nil {
			continue
		}
		var kept []*yaml.Node
		for _, node := range rules.Value.Content() {
			var rule struct {
				APIGroups []string `yaml:"apiGroups"`
			}
			if err := node.Decode(&rule); err != nil {
				return fmt.Errorf("ClusterRole %s: %w", object.GetName(), err)
			}
			if !slices.Equal(rule.APIGroups, []string{"certificates.k8s.io"}) {
				kept = append(kept, node)
			}
		}
		rules.Value.YNode().Content = kept
	}
	return nil
}

func kustomize(objects []*yaml.RNode, patches []types.Patch) ([]byte, error) {
	resources, err := kio.StringAll(objects)
	if err != nil {
		return nil, err
	}
	kustomization, err := sigsyaml.Marshal(types.Kustomization{Resources: []string{"chart.yaml"}, Patches: patches})
	if err != nil {
		return nil, err
	}
	files := filesys.MakeFsInMemory()
	if err := errors.Join(files.WriteFile("chart.yaml", []byte(resources)), files.WriteFile("kustomization.yaml", kustomization)); err != nil {
		return nil, err
	}
	result, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(files, ".")
	if err != nil {
		return nil, fmt.Errorf("patching the chart's objects: %w", err)
	}
	return result.AsYaml()
}
