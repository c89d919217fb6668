package cloudup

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
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/bootstrapchannelbuilder"
	"k8s.io/kops/util/pkg/vfs"

	addontemplate "github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/settings"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider/gce"
)

const kindCRD = "CustomResourceDefinition"

// controllerObjects returns the part of the addon that belongs to no group.
func (u *update) controllerObjects(ctx context.Context) ([]*unstructured.Unstructured, error) {
	// The renderer has reported the findings.
	options, _ := settings.ForCluster(u.Cluster)
	objects, err := u.builtInController(ctx)
	if err != nil {
		return nil, fmt.Errorf("rendering Karpenter's controller: %w", err)
	}
	operator, err := u.operatorObjects(ctx, options.Operator.Image)
	if err != nil {
		return nil, err
	}
	objects = append(u.withOwnManifest(objects, options.Controller.Manifest), operator...)
	objects = withCRDs(objects, u.readObjects("controller.crds", options.Controller.CRDs))
	objects, findings := options.Controller.Patch(objects)
	u.findings = append(u.findings, options.Accepted(findings)...)
	for _, object := range objects {
		object.SetLabels(labels.Merge(object.GetLabels(), addontemplate.Labels()))
	}
	return objects, nil
}

func (u *update) builtInController(ctx context.Context) ([]*unstructured.Unstructured, error) {
	if u.Cluster.GetCloudProvider() == kops.CloudProviderGCE {
		config := *u.Cluster.Spec.Karpenter
		config.Image = u.graph.assets.RemapImage(config.Image)
		return gce.Controller(u.graph.model, &config)
	}
	// On AWS it is kOps's, which comes with the wiring for its IAM role and with remapped images.
	task := take(u.graph.tasks, func(task *bootstrapchannelbuilder.AddonManifest) bool {
		return *task.Location == api.ManifestPath
	})
	if task == nil {
		return nil, errors.New("kOps's graph has no addon at " + api.ManifestPath)
	}
	// While it sees no Karpenter group, kOps renders no NodeClass and no NodePool.
	for _, view := range karpenterGroups(u.graph.model.AllInstanceGroups) {
		view.Spec.Manager = kops.InstanceManagerCloudGroup
		defer func() { view.Spec.Manager = kops.InstanceManagerKarpenter }()
	}
	if err := task.Normalize(u.taskContext(ctx, nil, u.graph.tasks)); err != nil {
		return nil, err
	}
	manifest, err := fi.ResourceAsBytes(task.Contents)
	if err != nil {
		return nil, err
	}
	return addontemplate.ParseObjects(manifest)
}

// withCRDs puts the CRDs among the replacements in place of those of the same name.
func withCRDs(objects, replacements []*unstructured.Unstructured) []*unstructured.Unstructured {
	for _, crd := range replacements {
		if crd.GetKind() != kindCRD {
			continue
		}
		unstructured.RemoveNestedField(crd.Object, "status")
		if i := slices.IndexFunc(objects, func(o *unstructured.Unstructured) bool { return o.GetKind() == kindCRD && o.GetName() == crd.GetName() }); i >= 0 {
			objects[i] = crd
		} else {
			objects = slices.Insert(objects, 0, crd)
		}
	}
	return objects
}

// readObjects reads the file, folder or URL that a setting of the Cluster names, and reports a failure as a finding.
func (u *update) readObjects(setting, location string) []*unstructured.Unstructured {
	field := settings.Field(api.SettingsAnnotation, setting)
	if location == "" {
		return nil
	}
	if u.simulated && strings.Contains(location, "://") && !strings.HasPrefix(location, "file://") {
		u.reportCluster().Note(field, "is not fetched without a cloud, so the built-in objects stand in for it", "")
		return nil
	}
	data, err := readFileOrFolder(u.Clientset.VFSContext(), location)
	var objects []*unstructured.Unstructured
	if err == nil {
		objects, err = addontemplate.ParseObjects(data)
	}
	if err == nil && len(objects) == 0 {
		err = errors.New("it holds no objects")
	}
	if err != nil {
		u.reportCluster().Error(field, fmt.Sprintf("%s cannot be read: %v", location, err), "Name a YAML file, a folder of them or a URL")
	}
	return objects
}

func readFileOrFolder(context *vfs.VFSContext, location string) ([]byte, error) {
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
