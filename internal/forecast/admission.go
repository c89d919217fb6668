package forecast

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/samber/lo"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metav1validation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/kops/pkg/predicates"
	"k8s.io/kops/upup/pkg/fi"

	"github.com/kops-karpenter/kops-karpenter/internal/live"
)

// This file does to a manifest's pod what the API server does when it is created, or has the API server do it.

// Admission returns a pod as the API server would store it.
type Admission func(context.Context, *corev1.Pod) (*corev1.Pod, error)

var errMayNotCreate = errors.New("this user may not create pods there")

// DryRun has the API server admit a pod, and store nothing.
func DryRun(api *live.API) Admission {
	return func(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
		admitted, err := api.Kube.CoreV1().Pods(pod.Namespace).Create(ctx, pod, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if !apierrors.IsForbidden(err) {
			return admitted, err
		}
		// A policy that refuses the pod answers in the same way as a missing right.
		review, failed := api.Kube.AuthorizationV1().SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{
			ResourceAttributes: &authorizationv1.ResourceAttributes{Namespace: pod.Namespace, Verb: "create", Resource: "pods"},
		}}, metav1.CreateOptions{})
		return nil, lo.Ternary(failed == nil && review.Status.Allowed, err, errMayNotCreate)
	}
}

// admitted returns a pod of the workload, and notes in the question what is not known of it, or why it would not be admitted.
func (f *Manifest) admitted(ctx context.Context, s *Snapshot, w *manifestWorkload, admit Admission, q *question) (*corev1.Pod, error) {
	pod, without := w.newPod(), "A snapshot does not show"
	applyLimitRanges(pod, f.objects.LimitRanges)
	if admit != nil {
		stored, err := admit(ctx, pod.DeepCopy())
		switch refused := apierrors.IsForbidden(err) || apierrors.IsBadRequest(err); {
		case err == nil:
			return stored, nil
		case apierrors.IsInvalid(err) || ctx.Err() != nil:
			return nil, fmt.Errorf("the API server refuses its pod: %w", err)
		case refused && !f.prerequisites:
			q.obstacle = verdict{"the API server refuses its pod: " + err.Error(), true}
		}
		without = fmt.Sprintf("A dry run of the pod failed (%v), so it is not known", err)
	}
	unseen := "what admission webhooks add, such as sidecars"
	if len(s.LimitRanges) == len(f.objects.LimitRanges) && s.PriorityClasses == nil {
		unseen = "what the cluster's LimitRanges and admission webhooks add, such as requests and sidecars"
	}
	if q.obstacle.reason == "" {
		q.Notes = append(q.Notes, without+" "+unseen+".")
	}
	applyLimitRanges(pod, s.LimitRanges)
	q.obstacle = cmp.Or(q.obstacle,
		applyRuntimeClass(pod, merged(f.objects.RuntimeClasses, s.RuntimeClasses), s.RuntimeClasses != nil),
		applyPriorityClass(pod, merged(f.objects.PriorityClasses, s.PriorityClasses), s.PriorityClasses != nil))
	return pod, nil
}

func applyLimitRanges(pod *corev1.Pod, ranges []*corev1.LimitRange) {
	for _, limits := range predicates.Filter(ranges, func(r *corev1.LimitRange) bool { return r.Namespace == pod.Namespace }) {
		for _, item := range predicates.Filter(limits.Spec.Limits, func(item corev1.LimitRangeItem) bool { return item.Type == corev1.LimitTypeContainer }) {
			for _, containers := range [][]corev1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
				for i := range containers {
					// Of these, a later one wins.
					own := &containers[i].Resources
					own.Requests = lo.Assign(item.Min, item.Max, item.Default, item.DefaultRequest, own.Limits, own.Requests)
					own.Limits = lo.Assign(item.Max, item.Default, own.Limits)
				}
			}
		}
	}
}

func missingClass(kind, name string, listed bool) verdict {
	return verdict{"the pod's " + kind + " " + name + lo.Ternary(listed, " does not exist", " is not in the snapshot"), listed}
}

func applyRuntimeClass(pod *corev1.Pod, classes []*nodev1.RuntimeClass, listed bool) verdict {
	name := fi.ValueOf(pod.Spec.RuntimeClassName)
	class, found := lo.Find(classes, func(c *nodev1.RuntimeClass) bool { return c.Name == name })
	if !found {
		return lo.Ternary(name == "", verdict{}, missingClass("RuntimeClass", name, listed))
	}
	added := fi.ValueOf(class.Scheduling)
	for key, value := range added.NodeSelector {
		if lo.ValueOr(pod.Spec.NodeSelector, key, value) != value {
			return verdict{fmt.Sprintf("the pod's nodeSelector and its RuntimeClass %s disagree on %s", name, key), true}
		}
	}
	pod.Spec.Overhead = fi.ValueOf(class.Overhead).PodFixed
	pod.Spec.NodeSelector, pod.Spec.Tolerations = lo.Assign(pod.Spec.NodeSelector, added.NodeSelector), append(pod.Spec.Tolerations, added.Tolerations...)
	return verdict{}
}

func applyPriorityClass(pod *corev1.Pod, classes []*schedulingv1.PriorityClass, listed bool) verdict {
	name := pod.Spec.PriorityClassName
	class, found := lo.Find(classes, func(c *schedulingv1.PriorityClass) bool { return c.Name == name || name == "" && c.GlobalDefault })
	if !found {
		return lo.Ternary(name == "", verdict{}, missingClass("PriorityClass", name, listed))
	}
	pod.Spec.Priority, pod.Spec.PreemptionPolicy = &class.Value, class.PreemptionPolicy
	return verdict{}
}

// validatePodSpec checks the fields that scheduling reads. The API server's own validation cannot be imported.
func validatePodSpec(spec *corev1.PodSpec, path *field.Path) (errs field.ErrorList) {
	oneOf := func(path *field.Path, value string, allowed ...string) {
		if !slices.Contains(allowed, value) {
			errs = append(errs, field.NotSupported(path, value, lo.Compact(allowed)))
		}
	}
	selects := func(path *field.Path, selector *metav1.LabelSelector, key string) {
		if errs = append(errs, metav1validation.ValidateLabelSelector(selector, metav1validation.LabelSelectorValidationOptions{}, path.Child("labelSelector"))...); key == "" {
			errs = append(errs, field.Required(path.Child("topologyKey"), ""))
		}
	}
	onNodes := func(path *field.Path, terms ...corev1.NodeSelectorTerm) {
		_, err := nodeaffinity.NewNodeSelector(&corev1.NodeSelector{NodeSelectorTerms: terms}, field.WithPath(path))
		if all, ok := errors.AsType[utilerrors.Aggregate](err); ok {
			errs = append(errs, lo.FilterMap(all.Errors(), func(err error, _ int) (*field.Error, bool) { return errors.AsType[*field.Error](err) })...)
		}
	}
	const requiredField, preferredField = "requiredDuringSchedulingIgnoredDuringExecution", "preferredDuringSchedulingIgnoredDuringExecution"

	if len(spec.Containers) == 0 {
		errs = append(errs, field.Required(path.Child("containers"), ""))
	}
	for i, t := range spec.Tolerations {
		oneOf(path.Child("tolerations").Index(i).Child("operator"), string(t.Operator), "", "Equal", "Exists", "Gt", "Lt")
		oneOf(path.Child("tolerations").Index(i).Child("effect"), string(t.Effect), "", "NoSchedule", "PreferNoSchedule", "NoExecute")
	}
	for i, c := range spec.TopologySpreadConstraints {
		at := path.Child("topologySpreadConstraints").Index(i)
		oneOf(at.Child("whenUnsatisfiable"), string(c.WhenUnsatisfiable), "DoNotSchedule", "ScheduleAnyway")
		if selects(at, c.LabelSelector, c.TopologyKey); c.MaxSkew < 1 {
			errs = append(errs, field.Invalid(at.Child("maxSkew"), c.MaxSkew, "must be at least 1"))
		}
	}
	affinity := fi.ValueOf(spec.Affinity)
	if required := fi.ValueOf(affinity.NodeAffinity).RequiredDuringSchedulingIgnoredDuringExecution; required != nil {
		at := path.Child("affinity", "nodeAffinity", requiredField)
		if onNodes(at, required.NodeSelectorTerms...); len(required.NodeSelectorTerms) == 0 {
			errs = append(errs, field.Required(at.Child("nodeSelectorTerms"), ""))
		}
	}
	for i, preferred := range fi.ValueOf(affinity.NodeAffinity).PreferredDuringSchedulingIgnoredDuringExecution {
		onNodes(path.Child("affinity", "nodeAffinity", preferredField).Index(i), preferred.Preference)
	}
	for i, own := range []corev1.PodAffinity{fi.ValueOf(affinity.PodAffinity), corev1.PodAffinity(fi.ValueOf(affinity.PodAntiAffinity))} {
		at := path.Child("affinity", []string{"podAffinity", "podAntiAffinity"}[i])
		for j, t := range own.RequiredDuringSchedulingIgnoredDuringExecution {
			selects(at.Child(requiredField).Index(j), t.LabelSelector, t.TopologyKey)
		}
		for j, t := range own.PreferredDuringSchedulingIgnoredDuringExecution {
			selects(at.Child(preferredField).Index(j).Child("podAffinityTerm"), t.PodAffinityTerm.LabelSelector, t.PodAffinityTerm.TopologyKey)
		}
	}
	return errs
}
