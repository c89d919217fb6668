package update

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
)

// withOwnManifest puts the manifest that the Cluster's settings name, if any, in place of the built-in controller.
// The manifest is the same for every cluster, so whatever is this cluster's own is carried over.
func (b *controllerBuilder) withOwnManifest(builtIn []*unstructured.Unstructured, location string) []*unstructured.Unstructured {
	const setting = "controller.manifest"
	own := b.readObjects(setting, location)
	if len(own) == 0 {
		return builtIn
	}
	if err := b.fitToCluster(own, builtIn); err != nil {
		b.report().Error(settings.Field(api.SettingsAnnotation, setting), fmt.Sprintf("%s cannot be used: %v", location, err),
			"Generate the manifest from the provider's chart, as docs/operate/controller.md describes")
		return builtIn
	}
	crds := slices.DeleteFunc(slices.Clone(builtIn), func(o *unstructured.Unstructured) bool { return o.GetKind() != api.KindCRD })
	crds = withCRDs(crds, own)
	return append(crds, slices.DeleteFunc(own, func(o *unstructured.Unstructured) bool { return o.GetKind() == api.KindCRD })...)
}

func (b *controllerBuilder) fitToCluster(own, builtIn []*unstructured.Unstructured) error {
	for _, object := range own {
		if object.GetKind() == api.KindNodePool || published.IsNodeClass(object) {
			return fmt.Errorf("it holds the %s %s, which only an InstanceGroup can give", object.GetKind(), object.GetName())
		}
	}
	deployment, model := addon.Deployment(own, "karpenter"), addon.Deployment(builtIn, "karpenter")
	if deployment == nil {
		return errors.New("it has no Deployment kube-system/karpenter")
	}
	selector := []string{"spec", "selector"}
	if want := fieldpath.Lookup(model.Object, selector); !reflect.DeepEqual(fieldpath.Lookup(deployment.Object, selector), want) {
		return fmt.Errorf("a Deployment's selector cannot change, so it has to be %v", want)
	}
	modelPod, err := addon.Pod(model)
	if err != nil {
		return err
	}
	return addon.EditPod(deployment, func(pod *corev1.PodSpec) error {
		if pod.ServiceAccountName != modelPod.ServiceAccountName {
			return fmt.Errorf("its pod has to run as the ServiceAccount %s, which the cloud knows", modelPod.ServiceAccountName)
		}
		for _, containers := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
			for i := range containers {
				if containers[i].Image != "" {
					containers[i].Image = b.graph.Assets.RemapImage(containers[i].Image)
				}
			}
		}
		return inheritPod(pod, modelPod, b.cluster.Spec.Karpenter, b.builtIn.ClusterVariables)
	})
}

// inheritPod gives a pod the built-in pod's identity, and the effects of the fields that spec.karpenter sets.
func inheritPod(pod, model *corev1.PodSpec, config *kops.KarpenterConfig, clusterVariables []string) error {
	from := &model.Containers[0]
	i := slices.IndexFunc(pod.Containers, func(c corev1.Container) bool { return c.Name == from.Name })
	if i < 0 {
		return fmt.Errorf("its pod has no container named %s", from.Name)
	}
	to := &pod.Containers[i]

	pod.DNSPolicy = model.DNSPolicy
	pod.Volumes = overlay(pod.Volumes, model.Volumes, func(v corev1.Volume) string { return v.Name })
	to.VolumeMounts = overlay(to.VolumeMounts, from.VolumeMounts, func(m corev1.VolumeMount) string { return m.Name })
	if model.SecurityContext != nil && model.SecurityContext.FSGroup != nil {
		// The token's file is readable through this group.
		pod.SecurityContext = cmp.Or(pod.SecurityContext, &corev1.PodSecurityContext{})
		pod.SecurityContext.FSGroup = cmp.Or(pod.SecurityContext.FSGroup, model.SecurityContext.FSGroup)
	}
	carried := slices.DeleteFunc(slices.Clone(from.Env), func(v corev1.EnvVar) bool {
		set := v.Name == "LOG_LEVEL" && config.LogLevel != "" || v.Name == "FEATURE_GATES" && config.FeatureGates != ""
		return !set && !slices.Contains(clusterVariables, v.Name)
	})
	to.Env = overlay(to.Env, carried, func(v corev1.EnvVar) string { return v.Name })
	if config.Image != "" {
		to.Image = from.Image
	}
	for _, r := range []struct {
		list  *corev1.ResourceList
		name  corev1.ResourceName
		value *resource.Quantity
	}{
		{&to.Resources.Requests, corev1.ResourceCPU, config.CPURequest},
		{&to.Resources.Requests, corev1.ResourceMemory, config.MemoryRequest},
		{&to.Resources.Limits, corev1.ResourceMemory, config.MemoryLimit},
	} {
		if r.value != nil {
			if *r.list == nil {
				*r.list = corev1.ResourceList{}
			}
			(*r.list)[r.name] = *r.value
		}
	}
	if limit, limited := to.Resources.Limits[corev1.ResourceMemory]; limited && to.Resources.Requests.Memory().Cmp(limit) > 0 {
		return fmt.Errorf("its pod would request %s of memory under a limit of %s; set both in spec.karpenter", to.Resources.Requests.Memory(), &limit)
	}
	return nil
}

// overlay replaces the entries of a list by those of the same name, and appends the others.
func overlay[T any](list, entries []T, name func(T) string) []T {
	for _, entry := range entries {
		if i := slices.IndexFunc(list, func(other T) bool { return name(other) == name(entry) }); i >= 0 {
			list[i] = entry
		} else {
			list = append(list, entry)
		}
	}
	return list
}
