package migrate

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/samber/lo"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kops/pkg/predicates"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/nodes"
)

var (
	nodeKind       = corev1.SchemeGroupVersion.WithKind("Node")
	podKind        = corev1.SchemeGroupVersion.WithKind("Pod")
	deploymentKind = appsv1.SchemeGroupVersion.WithKind("Deployment")

	// Webhooks go first: with nothing behind them they refuse every change to the old objects.
	runningParts = append(kindsIn(admissionv1.SchemeGroupVersion, "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"), deploymentKind)
	otherParts   = slices.Concat(
		kindsIn(corev1.SchemeGroupVersion, "ConfigMap", "Secret", "Service", "ServiceAccount"),
		kindsIn(rbacv1.SchemeGroupVersion, "Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"),
		kindsIn(policyv1.SchemeGroupVersion, "PodDisruptionBudget"),
	)

	// Karpenter's chart, and so kOps's addon, labels each of its objects with its name and version.
	ofKarpenter = client.MatchingLabels{"app.kubernetes.io/name": "karpenter"}
	oldNodes    = client.HasLabels{draft.ProvisionerLabel}
)

func kindsIn(version schema.GroupVersion, kinds ...string) []schema.GroupVersionKind {
	return lo.Map(kinds, func(kind string, _ int) schema.GroupVersionKind { return version.WithKind(kind) })
}

func isLegacyPart(o *unstructured.Unstructured) bool {
	return strings.HasPrefix(strings.TrimPrefix(o.GetLabels()["app.kubernetes.io/version"], "v"), "0.")
}

func (k *kube) removeParts(ctx context.Context, kinds []schema.GroupVersionKind) error {
	for _, kind := range kinds {
		err := k.each(ctx, kind, func(o *unstructured.Unstructured) error {
			if !isLegacyPart(o) {
				return nil
			}
			return k.remove(ctx, o)
		}, ofKarpenter)
		if err != nil {
			return err
		}
	}
	return nil
}

// stopLegacy removes the old controller, and makes room for the new one's CRDs.
func (m *Migration) stopLegacy(ctx context.Context, f *live.Fleet) error {
	if err := m.kube.removeParts(ctx, runningParts); err != nil {
		return err
	}
	// Its pods have no version label. They are the ones that no Deployment wants.
	err := f.Reporter().Until(ctx, m.o.JoinTimeout, func() (string, error) {
		wanted, err := m.kube.Objects(ctx, deploymentKind, ofKarpenter)
		if err != nil || len(wanted) > 0 {
			return "", err
		}
		running, err := m.kube.Objects(ctx, podKind, ofKarpenter)
		if len(running) > 0 {
			return "the old controller's pod " + running[0].GetName() + " to end", err
		}
		return "", err
	})
	if err != nil {
		return err
	}
	kinds, err := m.kube.kinds(ctx, claimCRDs, poolCRDs, m.kube.classCRDs)
	if err != nil {
		return err
	}
	beta := predicates.Filter(kinds, func(k kind) bool { return k.Version == "v1beta1" })
	if len(beta) == 0 {
		return nil
	}
	// Karpenter v1 would take v1beta1's instances for leaked ones of its own, and terminate them without a drain.
	// So they are given v1alpha5's tags, which v1 ignores.
	if slices.ContainsFunc(beta, func(k kind) bool { return k.Kind == live.ClaimKind.Kind }) {
		if err := m.legacyCloud.Disown(ctx); err != nil {
			return err
		}
		err = m.kube.each(ctx, nodeKind, func(node *unstructured.Unstructured) error {
			return m.kube.patch(ctx, node, fmt.Sprintf(`{"metadata":{"ownerReferences":null,"labels":{%q:null,%q:%q}}}`,
				karpv1.NodePoolLabelKey, draft.ProvisionerLabel, node.GetLabels()[karpv1.NodePoolLabelKey]))
		}, client.HasLabels{karpv1.NodePoolLabelKey})
		if err != nil {
			return err
		}
	}
	// v1's CRDs have the same names, and the API server will not drop a version that objects are stored in.
	return m.removeKinds(ctx, f, beta)
}

// removeKinds deletes CRDs, and with them their objects, whose finalizers no controller will release.
func (m *Migration) removeKinds(ctx context.Context, f *live.Fleet, kinds []kind) error {
	return f.Reporter().Until(ctx, m.o.JoinTimeout, func() (waitingFor string, err error) {
		installed, err := m.kube.kinds(ctx, claimCRDs, poolCRDs, m.kube.classCRDs)
		for _, kind := range predicates.Filter(installed, func(k kind) bool { return slices.Contains(kinds, k) }) {
			err := m.kube.each(ctx, kind.GroupVersionKind, func(o *unstructured.Unstructured) error {
				return m.kube.patch(ctx, o, `{"metadata":{"finalizers":null}}`)
			})
			crd := &unstructured.Unstructured{}
			crd.SetGroupVersionKind(live.CRDKind)
			if crd.SetName(live.CRDName(kind.GroupVersionKind)); err == nil {
				err = client.IgnoreNotFound(m.kube.Delete(ctx, crd))
			}
			if err != nil {
				return "", err
			}
			waitingFor = "the CRD " + crd.GetName() + " to go"
		}
		return waitingFor, err
	})
}

// proveLegacy launches no test node for a group that has no nodes, since its types may be costly.
func (m *Migration) proveLegacy(ctx context.Context, f *live.Fleet) error {
	old, err := m.kube.Objects(ctx, nodeKind, oldNodes)
	if err != nil {
		return err
	}
	// While the old addon was still published, kops-channels may have put its controller back, and that blocks the new one.
	err = f.Reporter().Until(ctx, m.o.JoinTimeout, func() (string, error) {
		if err := m.kube.removeParts(ctx, runningParts); err != nil || len(m.Groups) == 0 {
			return "", err
		}
		controllers, err := m.kube.Objects(ctx, deploymentKind, ofKarpenter)
		if len(controllers) == 0 || slices.ContainsFunc(controllers, isLegacyPart) {
			return "kops-channels to install the new controller", err
		}
		return "", err
	})
	if err == nil {
		err = nodes.WaitPublished(ctx, f, m.o.JoinTimeout, api.NamesOf(m.Groups)...)
	}
	if err != nil {
		return fmt.Errorf("the new controller does not run, so the old nodes are left as they are: %w", err)
	}
	for _, g := range m.from(fromLegacy) {
		if slices.ContainsFunc(old, func(node *unstructured.Unstructured) bool { return node.GetLabels()[draft.ProvisionerLabel] == g.Name }) {
			if err := m.prove(ctx, f, g.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

func (m *Migration) drainLegacy(ctx context.Context, f *live.Fleet) error {
	// A pod that v0.x would not evict is protected under the name that the drain, and v1, go by.
	err := m.kube.each(ctx, podKind, func(pod *unstructured.Unstructured) error {
		if annotations := pod.GetAnnotations(); annotations["karpenter.sh/do-not-evict"] != "true" || annotations[karpv1.DoNotDisruptAnnotationKey] != "" {
			return nil
		}
		return m.kube.patch(ctx, pod, fmt.Sprintf(`{"metadata":{"annotations":{%q:"true"}}}`, karpv1.DoNotDisruptAnnotationKey))
	})
	if err != nil {
		return err
	}
	return nodes.EvacuateLabelled(ctx, f, draft.ProvisionerLabel, m.drainOptions())
}

// removeLegacy releases each finalizer only once the instance behind it is gone. The CRDs go last: they tell a rerun that work is left.
func (m *Migration) removeLegacy(ctx context.Context, f *live.Fleet) error {
	if err := f.Reporter().Until(ctx, m.o.JoinTimeout, func() (string, error) { return m.legacyCloud.Terminate(ctx) }); err != nil {
		return err
	}
	err := m.kube.each(ctx, nodeKind, func(node *unstructured.Unstructured) error {
		if finalizers := node.GetFinalizers(); slices.Contains(finalizers, karpv1.TerminationFinalizer) {
			others, _ := json.Marshal(slices.DeleteFunc(finalizers, func(f string) bool { return f == karpv1.TerminationFinalizer }))
			if err := m.kube.patch(ctx, node, fmt.Sprintf(`{"metadata":{"finalizers":%s}}`, others)); err != nil {
				return err
			}
		}
		return m.kube.remove(ctx, node)
	}, oldNodes)
	if err != nil {
		return err
	}
	if err := m.legacyCloud.DeleteTemplates(ctx, f.Groups()); err != nil {
		return err
	}
	if err := m.kube.removeParts(ctx, otherParts); err != nil {
		return err
	}
	kinds, err := m.kube.kinds(ctx, claimCRDs, poolCRDs, m.kube.classCRDs)
	if err != nil {
		return err
	}
	return m.removeKinds(ctx, f, predicates.Filter(kinds, func(k kind) bool { return k.legacy }))
}
