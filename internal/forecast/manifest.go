package forecast

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"path"
	"slices"
	"strings"

	"github.com/samber/lo"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation/field"
	utilyaml "k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/kops/upup/pkg/fi"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podutils "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

// maxReplicas keeps a slip of the finger from taking hours.
const maxReplicas = 10000

// Manifest is what a file of Kubernetes objects says about where pods run.
type Manifest struct {
	// Skipped names the objects that were not looked at.
	Skipped []string

	workloads []*manifestWorkload
	// objects holds its claims, volumes, classes and LimitRanges.
	objects Snapshot
	// prerequisites says that it has an object that the API server needs before it admits a pod.
	prerequisites bool
}

// manifestWorkload is an object that makes pods.
type manifestWorkload struct {
	metav1.ObjectMeta
	kind     string
	replicas int
	// keepsCount says that it leaves out spec.replicas, so that as many pods run as do now.
	keepsCount bool
	template   corev1.PodTemplateSpec
	// path is where the template's spec is.
	path *field.Path
	// A StatefulSet has claims, and numbers its pods from firstOrdinal.
	claims       []corev1.PersistentVolumeClaim
	firstOrdinal int
	// strategy is nil but for a Deployment.
	strategy *appsv1.DeploymentStrategy
}

// surgesFirst reports whether a rollout takes no pod away until a new one is ready.
func (w *manifestWorkload) surgesFirst() bool {
	if w.strategy == nil || w.strategy.Type == appsv1.RecreateDeploymentStrategyType {
		return false
	}
	pace := fi.ValueOf(w.strategy.RollingUpdate)
	unavailable, _ := intstr.GetScaledValueFromIntOrPercent(cmp.Or(pace.MaxUnavailable, new(intstr.FromString("25%"))), w.replicas, false)
	surge, _ := intstr.GetScaledValueFromIntOrPercent(cmp.Or(pace.MaxSurge, new(intstr.FromString("25%"))), w.replicas, true)
	return unavailable == 0 && surge > 0
}

func (w *manifestWorkload) String() string { return w.kind + " " + w.Namespace + "/" + w.Name }

// ReadManifest reads a stream of YAML or JSON as strictly as the API server would.
func ReadManifest(r io.Reader) (*Manifest, error) {
	file := &Manifest{}
	documents := utilyaml.NewYAMLReader(bufio.NewReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop))))
	for {
		document, err := documents.Read()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			err = file.addDocument(document)
		}
		if err != nil {
			return nil, err
		}
	}
	// The output of "kubectl get all" also has what each workload has made.
	names := lo.Keyify(lo.Map(file.workloads, func(w *manifestWorkload, _ int) string { return w.String() }))
	file.workloads = slices.DeleteFunc(file.workloads, func(w *manifestWorkload) bool {
		owner := metav1.GetControllerOfNoCopy(&w.ObjectMeta)
		owned := owner != nil && lo.HasKey(names, owner.Kind+" "+w.Namespace+"/"+owner.Name)
		if owned {
			file.Skipped = append(file.Skipped, w.String())
		}
		return owned
	})
	if len(file.workloads) == 0 {
		return nil, fmt.Errorf("it holds no Pod, Deployment, StatefulSet, DaemonSet, ReplicaSet, Job or CronJob%s", lo.Ternary(file.Skipped == nil, "", ", only "+words.Brief(file.Skipped, ", ")))
	}
	return file, nil
}

// addDocument takes one document of YAML, or any number of JSON.
func (f *Manifest) addDocument(document []byte) error {
	decoder := utilyaml.NewYAMLOrJSONDecoder(bytes.NewReader(document), len(document))
	for {
		var object json.RawMessage
		if err := decoder.Decode(&object); err != nil || len(object) == 0 {
			return lo.Ternary(errors.Is(err, io.EOF), nil, err)
		}
		if err := f.add(object); err != nil {
			return err
		}
	}
}

// placedKinds holds, by kind, the API group of each object that a forecast reads.
func placedKinds() map[string]schema.GroupVersion {
	core, apps, batch := corev1.SchemeGroupVersion, appsv1.SchemeGroupVersion, batchv1.SchemeGroupVersion
	return map[string]schema.GroupVersion{
		"Pod": core, "ReplicationController": core, "Deployment": apps, "StatefulSet": apps, "DaemonSet": apps, "ReplicaSet": apps, "Job": batch, "CronJob": batch,
		"PersistentVolumeClaim": core, "PersistentVolume": core, "LimitRange": core, "Namespace": core,
		"StorageClass": storagev1.SchemeGroupVersion, "RuntimeClass": nodev1.SchemeGroupVersion, "PriorityClass": schedulingv1.SchemeGroupVersion,
	}
}

func (f *Manifest) add(data json.RawMessage) error {
	var head struct {
		metav1.TypeMeta
		Metadata struct{ Namespace, Name, GenerateName string }
		Items    []json.RawMessage
	}
	if json.Unmarshal(data, &head) != nil || head.Kind == "" {
		return errors.New("it holds something that is not a Kubernetes object")
	}
	name := strings.TrimSpace(head.Kind + " " + path.Join(head.Metadata.Namespace, cmp.Or(head.Metadata.Name, head.Metadata.GenerateName)))
	version, read := placedKinds()[head.Kind]
	switch group := head.GroupVersionKind().Group; {
	case strings.HasSuffix(head.Kind, "List") && head.Items != nil:
		return errors.Join(lo.Map(head.Items, func(item json.RawMessage, _ int) error { return f.add(item) })...)
	case !read || group != version.Group && strings.Contains(group, "."):
		f.Skipped, f.prerequisites = append(f.Skipped, name), f.prerequisites || head.Kind == "ServiceAccount"
		return nil
	case head.APIVersion != version.String():
		return fmt.Errorf("%s: apiVersion: is %q, and must be %s", name, head.APIVersion, version)
	}
	object, _, err := serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer().Decode(data, nil, nil)
	if err == nil {
		err = f.addObject(object.(client.Object), head.Kind)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func (f *Manifest) addObject(object client.Object, kind string) error {
	namespace := cmp.Or(object.GetNamespace(), metav1.NamespaceDefault)
	w := &manifestWorkload{kind: kind, replicas: 1, path: field.NewPath("spec", "template", "spec")}
	w.Namespace, w.Name = namespace, cmp.Or(object.GetName(), object.GetGenerateName())
	w.OwnerReferences = object.GetOwnerReferences()
	count := func(replicas *int32) int {
		w.keepsCount = replicas == nil
		return int(lo.FromPtrOr(replicas, 1))
	}
	// A Job never has more pods than it needs completions.
	job := func(spec batchv1.JobSpec) {
		w.template, w.replicas = spec.Template, min(int(lo.FromPtrOr(spec.Parallelism, 1)), int(lo.FromPtrOr(spec.Completions, math.MaxInt32)))
	}
	switch o := object.(type) {
	case *corev1.Pod:
		w.template, w.path = corev1.PodTemplateSpec{ObjectMeta: o.ObjectMeta, Spec: o.Spec}, field.NewPath("spec")
	case *appsv1.Deployment:
		w.template, w.replicas, w.strategy = o.Spec.Template, count(o.Spec.Replicas), &o.Spec.Strategy
	case *appsv1.StatefulSet:
		w.template, w.replicas, w.claims, w.firstOrdinal = o.Spec.Template, count(o.Spec.Replicas), o.Spec.VolumeClaimTemplates, int(fi.ValueOf(o.Spec.Ordinals).Start)
	case *appsv1.ReplicaSet:
		w.template, w.replicas = o.Spec.Template, count(o.Spec.Replicas)
	case *corev1.ReplicationController:
		w.template, w.replicas = fi.ValueOf(o.Spec.Template), count(o.Spec.Replicas)
	case *appsv1.DaemonSet:
		w.template = o.Spec.Template
	case *batchv1.Job:
		job(o.Spec)
	case *batchv1.CronJob:
		job(o.Spec.JobTemplate.Spec)
		w.path = field.NewPath("spec", "jobTemplate", "spec", "template", "spec")
	default:
		f.addSupport(object, namespace)
		return nil
	}
	if w.replicas = max(w.replicas, 1); w.replicas > maxReplicas {
		return fmt.Errorf("it has %d replicas, and at most %d can be placed", w.replicas, maxReplicas)
	}
	f.workloads = append(f.workloads, w)
	return validatePodSpec(&w.template.Spec, w.path).ToAggregate()
}

// addSupport takes an object that is no workload.
func (f *Manifest) addSupport(object client.Object, namespace string) {
	switch s := &f.objects; o := object.(type) {
	case *corev1.PersistentVolumeClaim:
		o.Namespace, o.UID, s.VolumeClaims = namespace, "", append(s.VolumeClaims, o)
	case *corev1.PersistentVolume:
		o.Status.Phase = corev1.VolumeAvailable
		s.Volumes = append(s.Volumes, trimVolume(o))
	case *storagev1.StorageClass:
		s.StorageClasses = append(s.StorageClasses, o)
	case *corev1.LimitRange:
		o.Namespace, s.LimitRanges = namespace, append(s.LimitRanges, o)
	case *corev1.Namespace:
		o.Labels = lo.Assign(o.Labels, map[string]string{corev1.LabelMetadataName: o.Name})
		s.Namespaces, f.prerequisites = append(s.Namespaces, o), true
	case *nodev1.RuntimeClass:
		s.RuntimeClasses, f.prerequisites = append(s.RuntimeClasses, o), true
	case *schedulingv1.PriorityClass:
		s.PriorityClasses, f.prerequisites = append(s.PriorityClasses, o), true
	}
}

// owns reports whether a pod that runs is one that the workload's new pods take the place of.
func (w *manifestWorkload) owns(pod *corev1.Pod) bool {
	return pod.Namespace == w.Namespace && pod.Spec.NodeName != "" && (w.kind == "Pod" && pod.Name == w.Name || workloadOf(pod) == workload{w.Namespace, w.kind + "/" + w.Name})
}

// scaledAs returns the manifest with the counts that its workloads would have in the cluster.
func (f *Manifest) scaledAs(s *Snapshot) *Manifest {
	scaled := *f
	scaled.workloads = lo.Map(f.workloads, func(w *manifestWorkload, _ int) *manifestWorkload {
		if w = new(*w); w.keepsCount {
			w.replicas = max(lo.CountBy(s.Pods, func(pod *corev1.Pod) bool { return w.owns(pod) && podutils.IsActive(pod) }), 1)
		}
		return w
	})
	return &scaled
}

// over returns the snapshot as it would be with the manifest's other objects applied. A claim or a volume that exists stays as it is.
func (f *Manifest) over(s *Snapshot) *Snapshot {
	with, own := *s, f.objects
	claims := slices.Clone(own.VolumeClaims)
	for _, w := range f.workloads {
		for _, claim := range lo.CrossJoinBy2(w.claims, lo.Range(w.replicas), func(claim corev1.PersistentVolumeClaim, i int) corev1.PersistentVolumeClaim {
			return corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: claim.Name + "-" + w.podName(i)}, Spec: claim.Spec}
		}) {
			claims = append(claims, &claim)
		}
	}
	with.VolumeClaims, with.Volumes = merged(s.VolumeClaims, claims), merged(s.Volumes, own.Volumes)
	with.StorageClasses, with.Namespaces, with.LimitRanges = merged(own.StorageClasses, s.StorageClasses), merged(own.Namespaces, s.Namespaces), merged(own.LimitRanges, s.LimitRanges)
	return &with
}

// merged leaves out the others of the names that the first have.
func merged[T client.Object](first, others []T) []T {
	return lo.UniqBy(slices.Concat(first, others), func(object T) client.ObjectKey { return client.ObjectKeyFromObject(object) })
}

func (w *manifestWorkload) podName(i int) string {
	return lo.Ternary(w.kind == "Pod", w.Name, fmt.Sprint(w.Name, "-", w.firstOrdinal+i))
}

// newPod returns the pod that the workload's controller would ask the API server for.
func (w *manifestWorkload) newPod() *corev1.Pod {
	template := w.template.DeepCopy()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, GenerateName: strings.TrimSuffix(w.Name, "-") + "-", Labels: template.Labels, Annotations: template.Annotations}, Spec: template.Spec}
	if w.kind == "Deployment" {
		pod.Labels = lo.Assign(pod.Labels, map[string]string{appsv1.DefaultDeploymentUniqueLabelKey: "manifest"})
	}
	for _, claim := range w.claims {
		pod.Spec.Volumes = append(slices.DeleteFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == claim.Name }),
			corev1.Volume{Name: claim.Name, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}}})
	}
	return pod
}

// replicasOf returns the workload's pods, given one that has been admitted.
func (w *manifestWorkload) replicasOf(admitted *corev1.Pod) []*corev1.Pod {
	template := TrimPod(admitted)
	if template.Spec.NodeName != "" {
		pinTo(&template.Spec, template.Spec.NodeName)
		template.Spec.NodeName = ""
	}
	if w.kind != "Pod" {
		template.OwnerReferences = []metav1.OwnerReference{{
			APIVersion: placedKinds()[w.kind].String(), Kind: w.kind, Name: w.Name, UID: types.UID(w.String()), Controller: new(true),
		}}
	}
	return lo.Times(w.replicas, func(i int) *corev1.Pod {
		pod := template.DeepCopy()
		// Karpenter tells pods apart by name too, and a StatefulSet's old pods have the same.
		pod.Name, pod.UID = lo.Ternary(w.kind == "Pod", w.Name, w.podName(i)+"-new"), types.UID(fmt.Sprint(w, i))
		for _, v := range pod.Spec.Volumes {
			if slices.ContainsFunc(w.claims, func(claim corev1.PersistentVolumeClaim) bool { return claim.Name == v.Name }) {
				v.PersistentVolumeClaim.ClaimName = v.Name + "-" + w.podName(i)
			}
		}
		return pod
	})
}
