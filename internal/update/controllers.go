package update

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/util/pkg/env"
	"k8s.io/kops/util/pkg/vfs"
	"sigs.k8s.io/karpenter/pkg/operator/options"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// ErrOffline is the error of a Reader that may not fetch a location.
var ErrOffline = errors.New("is not fetched without a cloud, so the built-in objects stand in for it")

// Reader returns the text of a file, a folder or a URL.
type Reader func(context *vfs.VFSContext, location string) ([]byte, error)

type controllerBuilder struct {
	graph    *cloud.Graph
	driver   cloud.Driver
	cluster  *kops.Cluster
	read     func(location string) ([]byte, error)
	builtIn  *cloud.Karpenter
	findings finding.List
}

// buildControllers returns the part of the addon that belongs to no group, for the Cluster as it was written.
// It takes kOps's own addon out of the graph, and adds the rights that the operator needs.
func buildControllers(ctx context.Context, g *kopsgraph.Graph, driver cloud.Driver, cluster *kops.Cluster, read Reader) ([]*unstructured.Unstructured, finding.List, error) {
	builtIn, err := driver.Karpenter(ctx, g.Graph, cluster.Spec.Karpenter)
	if err != nil {
		return nil, nil, fmt.Errorf("rendering Karpenter's controller: %w", err)
	}
	b := &controllerBuilder{graph: g.Graph, driver: driver, cluster: cluster, builtIn: builtIn, read: func(location string) ([]byte, error) {
		return read(g.Options.Clientset.VFSContext(), location)
	}}
	// The renderer has reported the findings.
	options, _ := settings.ForCluster(cluster)
	operator, err := b.operatorObjects(ctx, options.Operator.Image)
	if err != nil {
		return nil, b.findings, err
	}
	objects := append(b.withOwnManifest(builtIn.Objects, options.Controller.Manifest), operator...)
	objects = withCRDs(objects, b.readObjects("controller.crds", options.Controller.CRDs))
	if err := b.addProxy(addon.Deployment(objects, "karpenter")); err != nil {
		return nil, b.findings, err
	}
	objects, findings := options.Controller.Patch(objects)
	b.checkGates(addon.Deployment(objects, "karpenter"))
	for _, object := range objects {
		object.SetLabels(labels.Merge(object.GetLabels(), addon.Labels()))
	}
	return objects, options.Accepted(append(b.findings, findings...)), nil
}

func (b *controllerBuilder) report() finding.Reporter {
	return b.findings.For(api.KindCluster, b.cluster.Name)
}

// withCRDs puts the CRDs among the replacements in place of those of the same name.
func withCRDs(objects, replacements []*unstructured.Unstructured) []*unstructured.Unstructured {
	for _, crd := range replacements {
		if crd.GetKind() != api.KindCRD {
			continue
		}
		unstructured.RemoveNestedField(crd.Object, "status")
		if i := slices.IndexFunc(objects, func(o *unstructured.Unstructured) bool {
			return o.GetKind() == api.KindCRD && o.GetName() == crd.GetName()
		}); i >= 0 {
			objects[i] = crd
		} else {
			objects = slices.Insert(objects, 0, crd)
		}
	}
	return objects
}

// readObjects reads the file, folder or URL that a setting of the Cluster names, and reports a failure as a finding.
func (b *controllerBuilder) readObjects(setting, location string) []*unstructured.Unstructured {
	field := settings.Field(api.SettingsAnnotation, setting)
	if location == "" {
		return nil
	}
	data, err := b.read(location)
	if errors.Is(err, ErrOffline) {
		b.report().Note(field, err.Error(), "")
		return nil
	}
	var objects []*unstructured.Unstructured
	if err == nil {
		objects, err = addon.ParseObjects(data)
	}
	if err == nil && len(objects) == 0 {
		err = errors.New("it holds no objects")
	}
	if err != nil {
		b.report().Error(field, fmt.Sprintf("%s cannot be read: %v", location, err), "Name a YAML file, a folder of them or a URL")
	}
	return objects
}

// ReadLocation is the Reader that fetches any location. It joins the YAML and JSON files of a folder.
func ReadLocation(context *vfs.VFSContext, location string) ([]byte, error) {
	data, fileErr := context.ReadFile(location)
	if fileErr == nil {
		return data, nil
	}
	folder, err := context.BuildVfsPath(location)
	if err != nil {
		return nil, fileErr
	}
	files, err := folder.ReadDir()
	if err != nil || len(files) == 0 {
		return nil, fileErr
	}
	slices.SortFunc(files, func(a, b vfs.Path) int { return strings.Compare(a.Base(), b.Base()) })
	for _, file := range files {
		if !slices.Contains([]string{".yaml", ".yml", ".json"}, path.Ext(file.Base())) {
			continue
		}
		part, err := context.ReadFile(file.Path())
		if err != nil {
			return nil, err
		}
		data = slices.Concat(data, part, []byte("\n---\n"))
	}
	return data, nil
}

// container is the name of Karpenter's container.
const container = "controller"

// addProxy gives Karpenter the proxy variables that kops-controller has, unless its manifest sets them.
func (b *controllerBuilder) addProxy(deployment *unstructured.Unstructured) error {
	networking := &b.graph.Model.Cluster.Spec.Networking
	if networking.EgressProxy == nil || deployment == nil {
		return nil
	}
	proxy := *networking.EgressProxy
	excludes := strings.FieldsFunc(proxy.ProxyExcludes, func(r rune) bool { return r == ',' })
	// Karpenter reaches the API server by the address of its Service.
	for _, host := range append(slices.Clone(b.builtIn.MetadataHosts), networking.ServiceClusterIPRange) {
		if !slices.Contains(excludes, host) {
			excludes = append(excludes, host)
		}
	}
	proxy.ProxyExcludes = strings.Join(excludes, ",")
	return addon.EditPod(deployment, func(pod *corev1.PodSpec) error {
		for i := range pod.Containers {
			c := &pod.Containers[i]
			for _, variable := range env.GetProxyEnvVars(&proxy) {
				if c.Name == container && !slices.ContainsFunc(c.Env, func(v corev1.EnvVar) bool { return v.Name == variable.Name }) {
					c.Env = append(c.Env, variable)
				}
			}
		}
		return nil
	})
}

// checkGates reads the feature gates as Karpenter will, after every setting and patch. It panics on those that it cannot parse.
func (b *controllerBuilder) checkGates(deployment *unstructured.Unstructured) {
	known := map[string][]string{"FEATURE_GATES": cloud.GateNames[options.FeatureGates]()}
	maps.Copy(known, b.builtIn.FeatureGates)
	containers, _, _ := unstructured.NestedSlice(fi.ValueOf(deployment).Object, "spec", "template", "spec", "containers")
	for _, fields := range containers {
		var c corev1.Container
		// A patch may use fields that this release does not know.
		if object, _ := fields.(map[string]any); runtime.DefaultUnstructuredConverter.FromUnstructured(object, &c) != nil || c.Name != container {
			continue
		}
		for _, variable := range c.Env {
			if names := known[variable.Name]; names != nil {
				b.checkGateList(variable, names)
			}
		}
	}
}

func (b *controllerBuilder) checkGateList(variable corev1.EnvVar, known []string) {
	field := settings.Field(api.SettingsAnnotation, "controller.env."+variable.Name)
	if variable.Value == b.cluster.Spec.Karpenter.FeatureGates {
		field = "spec.karpenter.featureGates"
	}
	gates := map[string]bool{}
	if err := cliflag.NewMapStringBool(&gates).Set(variable.Value); err != nil {
		b.report().Error(field, fmt.Sprintf("Karpenter would not start with these feature gates: %v", err), "Write each as Name=true or Name=false, with commas between them")
		return
	}
	for name := range gates {
		if !slices.Contains(known, name) {
			b.report().Warning(field, fmt.Sprintf("the built-in Karpenter knows no feature gate %s, and ignores it", name), input.SpellingRemedy(name, known))
		}
	}
}

// operatorObjects returns the objects that run "kops-karpenter controller", which are none without an image.
func (b *controllerBuilder) operatorObjects(ctx context.Context, image string) ([]*unstructured.Unstructured, error) {
	if image == "" {
		return nil, nil
	}
	if _, err := name.ParseReference(image); err != nil {
		b.report().Error(settings.Field(api.SettingsAnnotation, "operator.image"),
			fmt.Sprintf("%q does not name an image", image), "Write it as in registry.example.com/kops-karpenter:v1")
		return nil, nil
	}
	cluster := b.graph.Model.Cluster
	dnsPolicy := corev1.DNSDefault
	if cluster.Spec.IsIPv6Only() {
		// DNS64 is the cluster's.
		dnsPolicy = corev1.DNSClusterFirst
	}
	classes, _ := meta.UnsafeGuessKindToResource(b.driver.NodeClassKind())
	objects, err := addon.Objects("operator", struct {
		Image, ClusterName, ConfigBase string
		NodeClasses                    schema.GroupVersionResource
		LabelsNodes                    bool
		DNSPolicy                      corev1.DNSPolicy
		Env                            []corev1.EnvVar
	}{b.graph.Assets.RemapImage(image), cluster.Name, cluster.Spec.ConfigStore.Base, classes, b.builtIn.UnlabelledNodes, dnsPolicy, operatorEnv(cluster)})
	if err != nil {
		return nil, err
	}
	return objects, b.driver.GrantOperator(ctx, b.graph, addon.Deployment(objects, "kops-karpenter"))
}

// operatorEnv is what kOps gives its own controller to reach the state store, less the secrets of other cloud.
func operatorEnv(cluster *kops.Cluster) []corev1.EnvVar {
	onS3 := strings.HasPrefix(cluster.Spec.ConfigStore.Base, "s3://")
	variables := []corev1.EnvVar{}
	for _, v := range env.BuildSystemComponentEnvVars(&cluster.Spec).ToEnvVars() {
		if strings.HasSuffix(strings.ToLower(v.Name), "_proxy") || onS3 && (v.Name == "AWS_REGION" || strings.HasPrefix(v.Name, "S3_")) {
			variables = append(variables, v)
		}
	}
	return variables
}

// withBuffers returns the objects with Karpenter's feature gate CapacityBuffer turned on, and its other gates as they are.
func withBuffers(objects []*unstructured.Unstructured, report finding.Reporter) []*unstructured.Unstructured {
	const variable, gate = "FEATURE_GATES", "CapacityBuffer"
	original := addon.Deployment(objects, "karpenter")
	if original == nil {
		return objects
	}
	deployment := original.DeepCopy()
	named := func(list []any, name string) map[string]any {
		entry, _ := lo.Find(list, func(entry any) bool { return fieldpath.Text(entry, "name") == name })
		fields, _ := entry.(map[string]any)
		return fields
	}
	controller := named(fieldpath.List(deployment.Object, "spec.template.spec.containers"), container)
	gates, entry := map[string]bool{}, named(fieldpath.List(controller, "env"), variable)
	_ = cliflag.NewMapStringBool(&gates).Set(fieldpath.Text(entry, "value")) // checkGates has reported those that do not parse.
	switch on, set := gates[gate]; {
	case on:
	case set || controller == nil || entry["valueFrom"] != nil:
		report.Error("spec.karpenter.featureGates", "a group has headroom, which needs the feature gate "+gate, cloud.TurnGateOn)
	case entry == nil:
		controller["env"] = append(fieldpath.List(controller, "env"), map[string]any{"name": variable, "value": gate + "=true"})
	default:
		entry["value"] = strings.TrimPrefix(strings.TrimRight(fieldpath.Text(entry, "value"), ", ")+","+gate+"=true", ",")
	}
	return lo.Replace(objects, original, deployment, 1)
}
