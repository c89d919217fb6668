package main

import (
	"bytes"
	"context"
	"embed"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
	commonutil "helm.sh/helm/v4/pkg/chart/common/util"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	"helm.sh/helm/v4/pkg/engine"
	"sigs.k8s.io/kustomize/kyaml/kio"
	"sigs.k8s.io/kustomize/kyaml/yaml"
)

// The addon knows the controller by these names.
const (
	releaseName   = "karpenter"
	namespace     = "kube-system"
	containerName = "controller"
)

//go:embed kops
var kopsFiles embed.FS

// renderChart returns the chart's CRDs and then its other objects, as "helm template" would.
func renderChart(ctx context.Context, o options) ([]*yaml.RNode, error) {
	chart, err := loader.Load(o.chart)
	if err != nil {
		return nil, fmt.Errorf("loading the chart %s: %w", o.chart, err)
	}
	values, err := loadValues(o)
	if err != nil {
		return nil, err
	}
	version, err := common.ParseKubeVersion(o.kubernetesVersion)
	if err != nil {
		return nil, fmt.Errorf("-kubernetes-version: %w", err)
	}
	capabilities := common.DefaultCapabilities.Copy()
	capabilities.KubeVersion = *version

	if err := chartutil.ProcessDependencies(chart, values); err != nil {
		return nil, fmt.Errorf("resolving the chart's dependencies: %w", err)
	}
	release := common.ReleaseOptions{Name: releaseName, Namespace: namespace, Revision: 1, IsInstall: true}
	values, err = commonutil.ToRenderValues(chart, values, release, capabilities)
	if err != nil {
		return nil, fmt.Errorf("the chart does not take the values for kOps on %s: %w", o.cloud, err)
	}
	rendered, err := engine.Engine{}.RenderWithContext(ctx, chart, values)
	if err != nil {
		return nil, fmt.Errorf("rendering the chart with the values for kOps on %s: %w", o.cloud, err)
	}
	for _, crd := range chart.CRDObjects() {
		rendered[crd.Filename] = string(crd.File.Data)
	}
	return parseRendered(rendered)
}

func loadValues(o options) (map[string]any, error) {
	data, err := kopsFiles.ReadFile("kops/" + o.cloud + "-values.yaml")
	if err != nil {
		return nil, err
	}
	values, err := loader.LoadValues(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	for _, path := range o.values {
		data, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("-values: %w", err)
		}
		overrides, err := loader.LoadValues(bytes.NewReader(data))
		if err != nil {
			return nil, fmt.Errorf("-values %s: %w", path, err)
		}
		values = loader.MergeMaps(values, overrides)
	}
	return values, nil
}

func parseRendered(files map[string]string) ([]*yaml.RNode, error) {
	var crds, others []*yaml.RNode
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if strings.HasSuffix(name, "NOTES.txt") {
			continue
		}
		objects, err := kio.FromBytes([]byte(files[name]))
		if err != nil {
			return nil, fmt.Errorf("parsing %s: %w", name, err)
		}
		for _, object := range objects {
			switch hook := object.GetAnnotations()["helm.sh/hook"]; {
			case strings.HasPrefix(hook, "test"):
			case hook != "":
				return nil, fmt.Errorf("%s is a %s hook, which an addon cannot run; turn it off with -values", name, hook)
			case object.GetKind() == "CustomResourceDefinition":
				crds = append(crds, object)
			default:
				others = append(others, object)
			}
		}
	}
	return append(crds, others...), nil
}
