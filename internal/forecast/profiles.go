package forecast

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/samber/lo"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/client/simple"
	"k8s.io/kops/pkg/kubemanifest"
	"sigs.k8s.io/yaml"
)

// Profile is what a profile of kube-scheduler's configuration changes about where pods may run.
type Profile struct {
	// DefaultSpread holds the constraints that a pod must meet if it has none of its own.
	DefaultSpread []corev1.TopologySpreadConstraint `json:"defaultSpread,omitempty"`
	// Unknown names a setting that a forecast does not model.
	Unknown string `json:"unknown,omitempty"`
}

// schedulerConfiguration is the part of a KubeSchedulerConfiguration that bears on a verdict.
type schedulerConfiguration struct {
	Extenders []struct{ FilterVerb string }
	Profiles  []struct {
		SchedulerName string
		Plugins       map[string]struct{ Disabled []struct{ Name string } }
		PluginConfig  []struct {
			Args struct {
				DefaultConstraints                      []corev1.TopologySpreadConstraint
				AddedAffinity                           corev1.NodeAffinity
				IgnoredResources, IgnoredResourceGroups []string
			}
		}
	}
}

// ReadProfiles returns, by scheduler name, the profiles of the KubeSchedulerConfiguration that kOps stores with the cluster. It is nil if there is none.
func ReadProfiles(ctx context.Context, store simple.Clientset, cluster *kops.Cluster) (map[string]Profile, error) {
	objects, err := store.AddonsFor(cluster).List(ctx)
	object, found := lo.Find(objects, func(o *kubemanifest.Object) bool { return o.Kind() == "KubeSchedulerConfiguration" })
	var config schedulerConfiguration
	if found {
		var text []byte
		if text, err = object.ToYAML(); err == nil {
			err = yaml.Unmarshal(text, &config)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("reading kube-scheduler's configuration: %w", err)
	}
	if !found {
		return nil, nil
	}
	var common Profile
	if slices.ContainsFunc(config.Extenders, func(e struct{ FilterVerb string }) bool { return e.FilterVerb != "" }) {
		common.Unknown = "an extender"
	}
	profiles := map[string]Profile{corev1.DefaultSchedulerName: common}
	for _, written := range config.Profiles {
		profile := common
		for _, point := range []string{"multiPoint", "preFilter", "filter", "postFilter"} {
			for _, plugin := range written.Plugins[point].Disabled {
				// These only rank the nodes.
				if plugin.Name != "ImageLocality" && plugin.Name != "NodeResourcesBalancedAllocation" {
					profile.Unknown = "the plugin " + plugin.Name + " turned off"
				}
			}
		}
		for _, plugin := range written.PluginConfig {
			profile.DefaultSpread = append(profile.DefaultSpread, required(plugin.Args.DefaultConstraints)...)
			if plugin.Args.AddedAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
				profile.Unknown = "an addedAffinity"
			} else if len(plugin.Args.IgnoredResources)+len(plugin.Args.IgnoredResourceGroups) > 0 {
				profile.Unknown = "ignored resources"
			}
		}
		profiles[cmp.Or(written.SchedulerName, corev1.DefaultSchedulerName)] = profile
	}
	return profiles, nil
}

func schedulerOf(pod *corev1.Pod) string {
	return cmp.Or(pod.Spec.SchedulerName, corev1.DefaultSchedulerName)
}

// spreadOf returns a pod's own spread constraints, or else those that its profile gives it.
func (m *model) spreadOf(pod *corev1.Pod) []corev1.TopologySpreadConstraint {
	defaults := m.Profiles[schedulerOf(pod)].DefaultSpread
	if len(pod.Spec.TopologySpreadConstraints) > 0 || len(defaults) == 0 {
		return pod.Spec.TopologySpreadConstraints
	}
	// The defaults count the pods of the same owner and the same Services. An owner's pods have the same labels but for these.
	var peers labels.Set
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && slices.Contains([]string{"apps/v1 Deployment", "apps/v1 ReplicaSet", "apps/v1 StatefulSet", "v1 ReplicationController"}, owner.APIVersion+" "+owner.Kind) {
		peers = lo.OmitByKeys(pod.Labels, []string{appsv1.StatefulSetPodNameLabel, appsv1.PodIndexLabel, appsv1.ControllerRevisionHashLabelKey})
	}
	for _, service := range m.Services {
		if service.Namespace == pod.Namespace && labels.SelectorFromValidatedSet(service.Spec.Selector).Matches(labels.Set(pod.Labels)) {
			peers = labels.Merge(peers, service.Spec.Selector)
		}
	}
	return lo.FilterMap(defaults, func(c corev1.TopologySpreadConstraint, _ int) (corev1.TopologySpreadConstraint, bool) {
		c.LabelSelector = &metav1.LabelSelector{MatchLabels: peers}
		return c, len(peers) > 0
	})
}
