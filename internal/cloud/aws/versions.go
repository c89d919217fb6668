package aws

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	strictjson "sigs.k8s.io/json"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

const (
	capacityTypeLabel = "karpenter.sh/capacity-type"
	awsLabel          = "karpenter.k8s.aws/instance-"
	never             = "Never"
)

type provisionerSpec struct {
	Annotations   map[string]string `json:"annotations"`
	Labels        map[string]string `json:"labels"`
	Taints        []corev1.Taint    `json:"taints"`
	StartupTaints []corev1.Taint    `json:"startupTaints"`
	Requirements  []requirement     `json:"requirements"`
	Kubelet       map[string]any    `json:"kubeletConfiguration"`
	Provider      *inlineProvider   `json:"provider"`
	ProviderRef   *struct {
		APIVersion string `json:"apiVersion"`
		Kind       string `json:"kind"`
		Name       string `json:"name"`
	} `json:"providerRef"`
	TTLSecondsAfterEmpty   *int64 `json:"ttlSecondsAfterEmpty"`
	TTLSecondsUntilExpired *int64 `json:"ttlSecondsUntilExpired"`
	Limits                 struct {
		Resources map[string]any `json:"resources"`
	} `json:"limits"`
	Weight        int32 `json:"weight"`
	Consolidation struct {
		Enabled bool `json:"enabled"`
	} `json:"consolidation"`
}

type requirement struct {
	Key      string   `json:"key"`
	Operator string   `json:"operator"`
	Values   []string `json:"values,omitempty"`
}

// poolSpec is the part of a v1 NodePool's spec that a Provisioner can fill. Karpenter's own type
// would not do: it writes every unset duration as Never, and refuses what admission should report.
type poolSpec struct {
	Template struct {
		Metadata struct {
			Labels      map[string]string `json:"labels,omitempty"`
			Annotations map[string]string `json:"annotations,omitempty"`
		} `json:"metadata,omitzero"`
		Spec struct {
			Taints        []corev1.Taint `json:"taints,omitempty"`
			StartupTaints []corev1.Taint `json:"startupTaints,omitempty"`
			Requirements  []requirement  `json:"requirements"`
			ExpireAfter   string         `json:"expireAfter"`
		} `json:"spec"`
	} `json:"template"`
	Disruption struct {
		ConsolidationPolicy string `json:"consolidationPolicy,omitempty"`
		ConsolidateAfter    string `json:"consolidateAfter"`
	} `json:"disruption"`
	Limits map[string]any `json:"limits,omitempty"`
	Weight int32          `json:"weight,omitempty"`
}

func restateProvisioner(r *draft.Reader, o *unstructured.Unstructured) *draft.Pair {
	var old provisionerSpec
	if !decodeSpec(r, o, &old) {
		return nil
	}
	pair := &draft.Pair{Version: draft.V1Alpha5, PoolOrigin: draft.OriginOf(o,
		[2]string{"spec.template.spec.expireAfter", "spec.ttlSecondsUntilExpired"},
		[2]string{"spec.template.spec", "spec"},
		[2]string{"spec.template.metadata", "spec"},
		[2]string{"spec.limits", "spec.limits.resources"},
		[2]string{"spec.kubelet", "spec.kubeletConfiguration"},
	)}
	if !restateProvider(r, pair, o, &old) {
		return nil
	}

	spec := poolSpec{Limits: old.Limits.Resources, Weight: old.Weight}
	spec.Template.Metadata.Labels, spec.Template.Metadata.Annotations = old.Labels, old.Annotations
	spec.Template.Spec.Taints = old.Taints
	// v1 expects the cloud controller manager's taint without being told.
	spec.Template.Spec.StartupTaints = slices.DeleteFunc(old.StartupTaints, func(t corev1.Taint) bool {
		return t.Key == "node.cloudprovider.kubernetes.io/uninitialized"
	})
	spec.Template.Spec.Requirements = restateRequirements(r, o, old.Requirements)
	spec.Template.Spec.ExpireAfter = ttl(r, o, "spec.ttlSecondsUntilExpired", old.TTLSecondsUntilExpired)
	spec.Disruption.ConsolidateAfter = ttl(r, o, "spec.ttlSecondsAfterEmpty", old.TTLSecondsAfterEmpty)
	switch {
	case old.Consolidation.Enabled && old.TTLSecondsAfterEmpty != nil:
		r.On(o).Error("spec.ttlSecondsAfterEmpty", "it cannot be set together with consolidation.enabled", "Remove one of them")
	case old.Consolidation.Enabled:
		spec.Disruption.ConsolidationPolicy, spec.Disruption.ConsolidateAfter = "WhenEmptyOrUnderutilized", "0s"
	case old.TTLSecondsAfterEmpty != nil:
		spec.Disruption.ConsolidationPolicy = "WhenEmpty"
	}
	pair.Pool = restated(draft.V1, api.KindNodePool, o, spec)

	if runtime, ok := old.Kubelet["containerRuntime"]; ok && runtime != "containerd" {
		r.On(o).Warning("spec.kubeletConfiguration.containerRuntime", "the new nodes run containerd", "")
	}
	delete(old.Kubelet, "containerRuntime")
	finishLegacy(r, pair, old.Kubelet)
	r.On(o).Warning("metadata.name", "the new nodes carry the label karpenter.sh/nodepool in place of "+draft.ProvisionerLabel, "Change any pod that selects the old label")
	return pair
}

// restateProvider sets the pair's class from the Provisioner's inline provider or its AWSNodeTemplate.
func restateProvider(r *draft.Reader, pair *draft.Pair, o *unstructured.Unstructured, old *provisionerSpec) bool {
	var template nodeTemplateSpec
	switch {
	case (old.Provider == nil) == (old.ProviderRef == nil):
		r.On(o).Error("spec.providerRef", "exactly one of provider and providerRef must be set", "")
		return false
	case old.Provider != nil:
		template.providerSpec = old.Provider.providerSpec
		pair.ClassOrigin = draft.OriginOf(o, selectorMoves("spec.provider")...)
		restateTemplate(r, pair, &unstructured.Unstructured{Object: map[string]any{"metadata": map[string]any{"name": o.GetName()}}}, template)
		return true
	}
	class := r.Class(o, "spec.providerRef", nodeTemplateKind, old.ProviderRef.Name)
	if class == nil || !decodeSpec(r, class, &template) {
		return false
	}
	pair.ClassOrigin = draft.OriginOf(class, selectorMoves("spec")...)
	restateTemplate(r, pair, class, template)
	return true
}

// restateRequirements adds what v0.x's defaulting webhook added, and v1 does not.
func restateRequirements(r *draft.Reader, o *unstructured.Unstructured, requirements []requirement) []requirement {
	has := map[string]bool{}
	for i := range requirements {
		req := &requirements[i]
		path := fmt.Sprintf("spec.requirements[%d]", i)
		switch req.Key {
		case "beta.kubernetes.io/arch", "beta.kubernetes.io/os":
			req.Key = strings.TrimPrefix(req.Key, "beta.")
		case corev1.LabelInstanceType:
			req.Key = corev1.LabelInstanceTypeStable
		case awsLabel + "pods", awsLabel + "ami-id", draft.ProvisionerLabel:
			r.On(o).Error(path+".key", "Karpenter v1 has no label "+req.Key, "Remove the requirement, or select by instance type")
		case capacityTypeLabel:
			// kOps 1.27 and early 1.28 wrote this spelling, which matched no offering.
			if at := slices.Index(req.Values, "ondemand"); at >= 0 && len(req.Values) > 1 {
				req.Values = slices.Delete(req.Values, at, at+1)
				r.On(o).Warning(path+".values", `"ondemand" is not a capacity type and never matched, so it is left out`,
					"To fall back to on-demand nodes, allow on-demand in the new group")
			}
		}
		has[req.Key] = true
	}
	implicit := []requirement{
		{corev1.LabelOSStable, "In", []string{"linux"}},
		{corev1.LabelArchStable, "In", []string{"amd64"}},
		{capacityTypeLabel, "In", []string{"on-demand"}},
	}
	if !has[corev1.LabelInstanceTypeStable] && !has[awsLabel+"family"] && !has[awsLabel+"category"] && !has[awsLabel+"generation"] {
		implicit = append(implicit, requirement{awsLabel + "category", "In", []string{"c", "m", "r"}}, requirement{awsLabel + "generation", "Gt", []string{"2"}})
	}
	return append(requirements, slices.DeleteFunc(implicit, func(req requirement) bool { return has[req.Key] })...)
}

// ttl spells a time to live as a v1 duration. An unset one was off.
func ttl(r *draft.Reader, o *unstructured.Unstructured, path string, seconds *int64) string {
	switch {
	case seconds == nil:
		return never
	case *seconds < 0 || *seconds > math.MaxInt64/int64(time.Second):
		r.On(o).Error(path, fmt.Sprintf("%d seconds is out of range", *seconds), "Use 0 or more, and less than 292 years")
		return never
	case *seconds > 0 && *seconds%3600 == 0:
		return fmt.Sprintf("%dh", *seconds/3600)
	}
	return fmt.Sprintf("%ds", *seconds)
}

// decodeSpec reads the spec of a v1alpha object, whose every field must be known: an unknown one would be lost.
func decodeSpec(r *draft.Reader, o *unstructured.Unstructured, spec any) bool {
	wrapped := map[string]any{"spec": o.Object["spec"]}
	view := &struct {
		Spec any `json:"spec"`
	}{spec}
	if !draft.Decode(wrapped, view, r.On(o).Error) {
		return false
	}
	data, _ := json.Marshal(wrapped) // Decode has just done it.
	view.Spec = spec
	unknown, err := strictjson.UnmarshalStrict(data, view, strictjson.DisallowUnknownFields)
	if err != nil {
		unknown = append(unknown, err)
	}
	for _, err := range unknown {
		field := "spec"
		if located, ok := errors.AsType[strictjson.FieldError](err); ok {
			field = located.FieldPath()
		}
		r.On(o).Error(field, o.GetAPIVersion()+" has no such field", "Check the spelling")
	}
	return len(unknown) == 0
}

// restated builds a v1 object with the old one's labels and annotations, and a typed spec.
func restated(apiVersion, kind string, old *unstructured.Unstructured, spec any) *unstructured.Unstructured {
	var fields map[string]any
	data, _ := json.Marshal(spec) // The specs hold only what was read from JSON.
	_ = utiljson.Unmarshal(data, &fields)
	o := &unstructured.Unstructured{Object: map[string]any{"apiVersion": apiVersion, "kind": kind, "spec": fields}}
	o.SetName(old.GetName())
	o.SetLabels(old.GetLabels())
	o.SetAnnotations(old.GetAnnotations())
	return o
}

// maxTerms is the most selector terms that an EC2NodeClass takes.
const maxTerms = 30

// providerSpec holds the fields that an AWSNodeTemplate shares with a Provisioner's inline provider.
type providerSpec struct {
	unchanged
	APIVersion            string            `json:"apiVersion"`
	Kind                  string            `json:"kind"`
	LaunchTemplate        string            `json:"launchTemplate"`
	SubnetSelector        map[string]string `json:"subnetSelector"`
	SecurityGroupSelector map[string]string `json:"securityGroupSelector"`
}

// unchanged holds the fields that v1 spells as v1alpha1 did. Admission checks what is inside them.
type unchanged struct {
	AMIFamily           string            `json:"amiFamily,omitempty"`
	Context             string            `json:"context,omitempty"`
	InstanceProfile     string            `json:"instanceProfile,omitempty"`
	Tags                map[string]string `json:"tags,omitempty"`
	MetadataOptions     map[string]any    `json:"metadataOptions,omitempty"`
	BlockDeviceMappings []map[string]any  `json:"blockDeviceMappings,omitempty"`
}

type inlineProvider struct{ providerSpec }

func (t term) with(key, value string) term {
	switch {
	case isIDKey(key):
		t.ID = value
	case key == "aws::name":
		t.Name = value
	case key == "aws::owners":
		t.Owner = value
	default:
		tags := map[string]string{key: value}
		maps.Copy(tags, t.Tags)
		t.Tags = tags
	}
	return t
}

// launchTemplate names the launch template that a v1alpha5 pool used in place of a class's fields.
func launchTemplate(pair *draft.Pair) string {
	if pair.Version != draft.V1Alpha5 {
		return ""
	}
	return fieldpath.Text(pair.Class.Object, "spec.launchTemplate")
}

// restateBeta restates a v1beta1 pool and class. They differ from v1 in a few moved fields and defaults.
func restateBeta(r *draft.Reader, pool *unstructured.Unstructured) *draft.Pair {
	class := r.ClassOf(pool)
	if class == nil {
		return nil
	}
	var view struct {
		Spec struct {
			Disruption struct {
				ConsolidationPolicy string `json:"consolidationPolicy"`
				ConsolidateAfter    string `json:"consolidateAfter"`
				ExpireAfter         string `json:"expireAfter"`
				Budgets             []any  `json:"budgets"`
			} `json:"disruption"`
			Template struct {
				Spec struct {
					Kubelet   map[string]any `json:"kubelet"`
					Resources map[string]any `json:"resources"`
				} `json:"spec"`
			} `json:"template"`
		} `json:"spec"`
	}
	if !draft.Decode(pool.Object, &view, r.On(pool).Error) {
		return nil
	}
	if _, ok := class.Object["spec"].(map[string]any); !ok {
		r.On(class).Error("spec", "the class has no spec", "")
		return nil
	}
	pair := &draft.Pair{
		Version:     draft.V1Beta1,
		Pool:        restated(draft.V1, api.KindNodePool, pool, pool.Object["spec"]),
		Class:       restated(classVersion, classKind, class, class.Object["spec"]),
		ClassOrigin: draft.OriginOf(class),
		PoolOrigin: draft.OriginOf(pool,
			[2]string{"spec.template.spec.expireAfter", "spec.disruption.expireAfter"},
			[2]string{"spec.kubelet", "spec.template.spec.kubelet"}),
	}
	if len(view.Spec.Template.Spec.Resources) > 0 {
		r.On(pool).Error("spec.template.spec.resources", "a v1 pool cannot request resources", "Require a CPU or memory size instead")
	}
	unstructured.RemoveNestedField(pair.Pool.Object, "spec", "template", "spec", "resources")
	unstructured.RemoveNestedField(pair.Pool.Object, "spec", "template", "spec", "kubelet")
	unstructured.RemoveNestedField(pair.Pool.Object, "spec", "disruption", "expireAfter")

	old := view.Spec.Disruption
	if old.ExpireAfter == "" {
		old.ExpireAfter = "720h"
	}
	draft.Set(pair.Pool.Object, old.ExpireAfter, "spec", "template", "spec", "expireAfter")
	if old.Budgets == nil {
		draft.Set(pair.Pool.Object, []any{map[string]any{"nodes": "10%"}}, "spec", "disruption", "budgets")
	}
	switch old.ConsolidationPolicy {
	case "", "WhenUnderutilized":
		draft.Set(pair.Pool.Object, "WhenEmptyOrUnderutilized", "spec", "disruption", "consolidationPolicy")
		if old.ConsolidateAfter == "" {
			draft.Set(pair.Pool.Object, "0s", "spec", "disruption", "consolidateAfter")
		}
	case "WhenEmpty":
		if old.ConsolidateAfter == "" {
			r.On(pool).Error("spec.disruption.consolidateAfter", "the policy WhenEmpty needs it", "Set a duration")
		}
	default:
		r.On(pool).Error("spec.disruption.consolidationPolicy", "v1beta1 has only WhenEmpty and WhenUnderutilized", "")
	}
	finishLegacy(r, pair, view.Spec.Template.Spec.Kubelet)
	return pair
}

// finishLegacy does what v1alpha5 and v1beta1 pairs both need.
func finishLegacy(r *draft.Reader, pair *draft.Pair, kubelet map[string]any) {
	pool, class := pair.Pool.Object, pair.Class.Object
	if len(kubelet) > 0 {
		draft.Set(class, restated(classVersion, "", pair.Class, kubelet).Object["spec"], "spec", "kubelet")
	}
	if fieldpath.Get(class, "spec.metadataOptions.httpPutResponseHopLimit") == nil && launchTemplate(pair) == "" {
		draft.Set(class, int64(2), "spec", "metadataOptions", "httpPutResponseHopLimit")
	}

	if annotations, ok := fieldpath.Get(pool, "spec.template.metadata.annotations").(map[string]any); ok {
		const old = "karpenter.sh/do-not-consolidate"
		if annotations[old] == "true" {
			// Its successor, do-not-disrupt, would also hold back rolling updates.
			draft.Set(pool, never, "spec", "disruption", "consolidateAfter")
		}
		delete(annotations, old)
	}
	if fieldpath.Get(pool, "spec.template.spec.expireAfter") != never {
		r.Findings = append(r.Findings, pair.OnPool(finding.Warning, "spec.template.spec.expireAfter",
			"Karpenter v1 drains an expired node at once, without a replacement first and whatever the budgets say", "Protect the workloads with PodDisruptionBudgets"))
	}
	r.Findings = append(r.Findings, pair.OnPool(finding.Warning, "",
		"Karpenter v1 ignores the annotations karpenter.sh/do-not-evict on pods and karpenter.sh/do-not-consolidate on nodes", "Replace them with karpenter.sh/do-not-disrupt"))
}
