package update

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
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
