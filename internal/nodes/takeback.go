package nodes

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/kops/pkg/predicates"
	"sigs.k8s.io/controller-runtime/pkg/client"
	podutil "sigs.k8s.io/karpenter/pkg/utils/pod"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
)

// adoptionTimeout is how long a ReplicaSet is given to take a pod back. It may have been deleted.
const adoptionTimeout = 15 * time.Second

// moveLabel gives a label of the pod another name.
func (d *Drainer) moveLabel(ctx context.Context, pod *corev1.Pod, from, to string) error {
	return d.API.Patch(ctx, pod.DeepCopy(), metadataPatch("labels", map[string]any{from: nil, to: pod.Labels[from]}))
}

// metadataPatch sets labels or annotations, and removes those whose value is nil.
func metadataPatch(field string, values map[string]any) client.Patch {
	return client.RawPatch(types.MergePatchType, []byte(words.JSON(map[string]any{"metadata": map[string]any{field: values}})))
}

// cordon leaves alone a node that is cordoned already, and otherwise notes that the cordon is ours.
func (d *Drainer) cordon(ctx context.Context, name string) error {
	node := &corev1.Node{}
	if err := d.API.Get(ctx, client.ObjectKey{Name: name}, node); err != nil || node.Spec.Unschedulable {
		return err
	}
	return d.API.Patch(ctx, node, cordonPatch(annotationMark, `"`+evacuated+`"`, "true"))
}

func cordonedByUs(m *live.Machine) bool {
	return m.Alive() && m.Node != nil && m.Node.Annotations[api.CordonedAnnotation] != ""
}

// takeBack undoes handOver on the machines that stay, also after an interrupt and for a run that was killed.
func (d *Drainer) takeBack(ctx context.Context, machines []*live.Machine) error {
	ctx, cancel := live.CleanupContext(ctx)
	defer cancel()
	staying := live.NodeNames(live.Alive(machines))
	if err := d.relabel(ctx, staying); err != nil {
		return err
	}
	return d.Retry(ctx, func() error {
		nodes, err := d.API.Nodes(ctx)
		for _, node := range nodes {
			if staying.Has(node.Name) && node.DeletionTimestamp == nil && node.Annotations[api.CordonedAnnotation] != "" {
				err = errors.Join(err, client.IgnoreNotFound(d.API.Patch(ctx, node, cordonPatch(annotationMark, "null", "null"))))
			}
		}
		return err
	})
}

// orphans returns the pods on those nodes that a handover has taken from their ReplicaSets.
func orphans(ctx context.Context, server *live.API, nodes sets.Set[string]) ([]*corev1.Pod, error) {
	pods, err := server.Pods(ctx, client.HasLabels{api.TemplateHashLabel})
	return predicates.Filter(pods, func(pod *corev1.Pod) bool { return podutil.IsActive(pod) && nodes.Has(pod.Spec.NodeName) }), err
}

// relabel gives the orphans on the nodes back to their ReplicaSets, which then delete the successors.
func (d *Drainer) relabel(ctx context.Context, nodes sets.Set[string]) error {
	var pods []*corev1.Pod
	err := d.Retry(ctx, func() (err error) {
		pods, err = orphans(ctx, d.API, nodes)
		return err
	})
	if err != nil || len(pods) == 0 {
		return err
	}
	// Left to itself, a ReplicaSet may delete the old pod, and keep a successor whose node is about to go.
	firstToGo := metadataPatch("annotations", map[string]any{corev1.PodDeletionCost: strconv.Itoa(math.MinInt32 + 1)})
	err = progress.Each(ctx, d.Reporter, pods, func(pod *corev1.Pod) error {
		siblings, err := d.API.Pods(ctx, client.InNamespace(pod.Namespace), client.MatchingLabels{templateHash: pod.Labels[api.TemplateHashLabel]})
		for _, sibling := range siblings {
			if !nodes.Has(sibling.Spec.NodeName) {
				err = errors.Join(err, client.IgnoreNotFound(d.API.Patch(ctx, sibling, firstToGo)))
			}
		}
		if err != nil {
			return err
		}
		return d.moveLabel(ctx, pod, api.TemplateHashLabel, templateHash)
	})
	if err != nil {
		return fmt.Errorf("giving pods back to their ReplicaSets: %w", err)
	}
	err = d.Until(ctx, adoptionTimeout, func() (string, error) {
		for _, pod := range pods {
			now := &corev1.Pod{}
			if err := d.API.Get(ctx, client.ObjectKeyFromObject(pod), now); client.IgnoreNotFound(err) != nil {
				return "", err
			} else if err == nil && podutil.IsActive(now) && metav1.GetControllerOf(now) == nil {
				return "its ReplicaSet to take back pod " + client.ObjectKeyFromObject(pod).String(), nil
			}
		}
		return "", nil
	})
	return lo.Ternary(progress.IsTimeout(err), nil, err)
}
