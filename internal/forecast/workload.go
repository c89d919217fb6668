package forecast

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/samber/lo"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/yaml"

	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

// maxReplicas keeps a slip of the finger from taking hours.
const maxReplicas = 10000

// manifest is the fields in which the built-in kinds keep their pods.
type manifest struct {
	Kind     string
	Metadata metav1.ObjectMeta
	Items    []json.RawMessage
	Spec     json.RawMessage
}

type workloadSpec struct {
	Replicas, Parallelism *int
	Template              corev1.PodTemplateSpec
	JobTemplate           *struct{ Spec *workloadSpec }
}

// ReadWorkloads returns the workloads in a stream of YAML or JSON, and skips the other objects.
func ReadWorkloads(r io.Reader) ([]ops.Workload, error) {
	var workloads []ops.Workload
	decoder := yaml.NewYAMLOrJSONDecoder(bufio.NewReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop))), 4096)
	for {
		var document json.RawMessage
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			workloads, err = appendWorkloads(workloads, document)
		}
		if err != nil {
			return nil, err
		}
	}
	if len(workloads) == 0 {
		return nil, errors.New("it holds no Pod, Deployment, StatefulSet, DaemonSet, ReplicaSet, Job or CronJob")
	}
	return workloads, nil
}

func appendWorkloads(workloads []ops.Workload, document json.RawMessage) ([]ops.Workload, error) {
	var object manifest
	if len(document) == 0 {
		return workloads, nil
	}
	if json.Unmarshal(document, &object) != nil {
		return nil, errors.New("it holds something that is not a Kubernetes object")
	}
	w := ops.Workload{Kind: object.Kind, Namespace: cmp.Or(object.Metadata.Namespace, metav1.NamespaceDefault), Name: cmp.Or(object.Metadata.Name, object.Metadata.GenerateName)}
	if object.Spec == nil {
		object.Spec = []byte("{}")
	}
	var err error
	spec := &workloadSpec{}
	switch object.Kind {
	case "Pod":
		spec.Template.Labels, err = object.Metadata.Labels, json.Unmarshal(object.Spec, &spec.Template.Spec)
	case "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job", "CronJob":
		if err = json.Unmarshal(object.Spec, spec); spec.JobTemplate != nil && spec.JobTemplate.Spec != nil {
			spec = spec.JobTemplate.Spec
		}
	default:
		for _, item := range object.Items {
			if workloads, err = appendWorkloads(workloads, item); err != nil {
				return nil, err
			}
		}
		return workloads, nil
	}
	w.Template, w.Replicas = spec.Template, max(1, *cmp.Or(spec.Replicas, spec.Parallelism, new(1)))
	switch {
	case err != nil:
		return nil, fmt.Errorf("%s %s: spec: %w", w.Kind, w.Name, err)
	case len(w.Template.Spec.Containers) == 0:
		return nil, fmt.Errorf("%s %s has no containers", w.Kind, w.Name)
	case w.Replicas > maxReplicas:
		return nil, fmt.Errorf("%s %s has %d replicas, and at most %d can be placed", w.Kind, w.Name, w.Replicas, maxReplicas)
	}
	return append(workloads, w), nil
}

// pods makes up the workload's pods.
func podsOf(w ops.Workload) []*corev1.Pod {
	template := TrimPod(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: w.Namespace, Name: w.Name, Labels: w.Template.Labels}, Spec: w.Template.Spec})
	// The claim of an ephemeral volume is made with its pod.
	template.Spec.Volumes = slices.DeleteFunc(template.Spec.Volumes, func(v corev1.Volume) bool { return v.Ephemeral != nil })
	if host := template.Spec.NodeName; host != "" {
		template.Spec.NodeName, template.Spec.NodeSelector = "", lo.Assign(template.Spec.NodeSelector, map[string]string{corev1.LabelHostname: host})
	}
	if w.Kind != "Pod" {
		template.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: w.Kind, Name: w.Name, Controller: new(true)}}
	}
	pods := make([]*corev1.Pod, w.Replicas)
	for i := range pods {
		pods[i] = template.DeepCopy()
		if pods[i].UID = types.UID(fmt.Sprint("manifest-", i)); w.Kind != "Pod" {
			pods[i].Name = fmt.Sprintf("%s-manifest-%d", w.Name, i)
		}
	}
	return pods
}
