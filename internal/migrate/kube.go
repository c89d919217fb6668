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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/util/csaupgrade"
	"k8s.io/client-go/util/retry"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/predicates"
	"sigs.k8s.io/controller-runtime/pkg/client"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/live"
	"github.com/kops-karpenter/kops-karpenter/internal/nodes"
)

// The CRDs that have come and gone. Those of classes depend on the cloud.
var (
	poolCRDs  = []string{"provisioners.karpenter.sh", "nodepools.karpenter.sh"}
	claimCRDs = []string{"machines.karpenter.sh", "nodeclaims.karpenter.sh"}
)

// karpenterObjects returns every pool and class, and whether a CRD of v0.x is installed.
func (k *kube) karpenterObjects(ctx context.Context) (objects []*unstructured.Unstructured, legacy bool, err error) {
	kinds, err := k.kinds(ctx, poolCRDs, k.classCRDs, claimCRDs)
	if err != nil {
		return nil, false, err
	}
	for _, kind := range kinds {
		legacy = legacy || kind.legacy
		if slices.Contains(claimCRDs, live.CRDName(kind.GroupVersionKind)) {
			continue
		}
		items, err := k.Objects(ctx, kind.GroupVersionKind)
		if err != nil {
			return nil, false, err
		}
		objects = append(objects, items...)
	}
	return objects, legacy, nil
}

// kube reads and writes objects of kinds that may not exist, and for which there are no Go types.
type kube struct {
	*live.API
	// classCRDs are those of the cloud's classes, old and new, and class is today's kind.
	classCRDs []string
	class     schema.GroupVersionKind
}

func newKube(api *live.API, formats []draft.Format) *kube {
	return &kube{API: api, class: formats[0].Class, classCRDs: lo.Uniq(lo.Map(formats, func(f draft.Format, _ int) string { return live.CRDName(f.Class) }))}
}

// kind is one of Karpenter's kinds, as the cluster serves it.
type kind struct {
	schema.GroupVersionKind
	// legacy says that only Karpenter v0.x reads it.
	legacy bool
}

// kinds returns those of the named CRDs that are installed.
func (k *kube) kinds(ctx context.Context, names ...[]string) ([]kind, error) {
	var kinds []kind
	for _, name := range slices.Concat(names...) {
		crd, err := k.Object(ctx, live.CRDKind, name)
		if err != nil {
			return nil, fmt.Errorf("reading the CRD %s: %w", name, err)
		}
		for _, version := range fieldpath.List(lo.FromPtr(crd).Object, "spec.versions") {
			if fieldpath.Get(version, "storage") == true {
				stored := schema.GroupVersionKind{Group: fieldpath.Text(crd.Object, "spec.group"), Version: fieldpath.Text(version, "name"), Kind: fieldpath.Text(crd.Object, "spec.names.kind")}
				kinds = append(kinds, kind{stored, stored.Version != "v1" && stored != k.class})
			}
		}
	}
	return kinds, nil
}

func (k *kube) patch(ctx context.Context, o *unstructured.Unstructured, merge string) error {
	if err := k.Patch(ctx, o.DeepCopy(), client.RawPatch(types.MergePatchType, []byte(merge))); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("changing %s %s: %w", o.GetKind(), o.GetName(), err)
	}
	return nil
}

// remove deletes an object, but not another that has taken its name.
func (k *kube) remove(ctx context.Context, o *unstructured.Unstructured) error {
	if err := k.Delete(ctx, o, client.Preconditions{UID: new(o.GetUID())}); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting %s %s: %w", o.GetKind(), o.GetName(), err)
	}
	return nil
}

// each calls do for every object that matches, in all namespaces.
func (k *kube) each(ctx context.Context, kind schema.GroupVersionKind, do func(*unstructured.Unstructured) error, options ...client.ListOption) error {
	objects, err := k.Objects(ctx, kind, options...)
	for i := 0; i < len(objects) && err == nil; i++ {
		err = do(objects[i])
	}
	return err
}

// adopt makes kOps the only manager of the objects that the groups will overwrite. Server-side apply
// removes a field only when its last manager lets go, so one that kubectl or Helm still held would stay for good.
func (k *kube) adopt(ctx context.Context, groups []*kops.InstanceGroup) error {
	kinds, err := k.kinds(ctx, poolCRDs, k.classCRDs)
	if err != nil {
		return err
	}
	for _, kind := range kinds {
		err := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
			return k.each(ctx, kind.GroupVersionKind, func(o *unstructured.Unstructured) error {
				if api.GroupNamed(groups, o.GetName()) == nil || inAddon(o) {
					return nil
				}
				if err := handOver(o); err != nil {
					return err
				}
				return k.Update(ctx, o)
			})
		})
		if err != nil {
			return fmt.Errorf("handing %s to kOps: %w", kind.Kind, err)
		}
	}
	return nil
}

func handOver(o *unstructured.Unstructured) error {
	entries, managers := o.GetManagedFields(), sets.New[string]()
	for i, entry := range entries {
		if entry.Manager != live.ChannelsManager && entry.Subresource == "" && entry.FieldsV1 != nil && strings.Contains(entry.FieldsV1.GetRawString(), `"f:spec"`) {
			// The library merges only updates, and one entry for each name.
			entries[i].Operation, entries[i].Manager = metav1.ManagedFieldsOperationUpdate, fmt.Sprint("adopted-", i)
			managers.Insert(entries[i].Manager)
		}
	}
	o.SetManagedFields(entries)
	return csaupgrade.UpgradeManagedFields(o, managers, live.ChannelsManager)
}

// removeClasses deletes the classes that the groups' pools used before, unless a pool still does.
func (m *Migration) removeClasses(ctx context.Context, f *live.Fleet, groups []*kops.InstanceGroup) error {
	return f.Reporter().Until(ctx, m.o.JoinTimeout, func() (waitingFor string, err error) {
		objects, _, err := m.kube.karpenterObjects(ctx)
		if err != nil {
			return "", err
		}
		for _, class := range objects {
			wasUsed := slices.ContainsFunc(groups, func(g *kops.InstanceGroup) bool {
				return g.Annotations[api.MigrationAnnotation] == class.GetKind()+"/"+class.GetName()
			})
			isUsed := slices.ContainsFunc(objects, func(pool *unstructured.Unstructured) bool { return draft.IsPool(pool) && draft.RefersTo(pool, class) })
			if !wasUsed || isUsed || inAddon(class) {
				continue
			}
			if err := m.kube.remove(ctx, class); err != nil {
				return "", err
			}
			waitingFor = "Karpenter to let go of " + class.GetKind() + " " + class.GetName()
		}
		return waitingFor, nil
	})
}

// The two controllers cannot run side by side: they share a Deployment's name and an IAM role, and the new role may not
// terminate the old instances. So the migration stops the old one, and itself does what that one's finalizers stand for.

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
	// v1 would take v1beta1's instances for its own strays, and terminate them without a drain. So they get v1alpha5's marks.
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

// proveLegacy spares the groups without nodeResource, whose first may be a costly one.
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
