package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	karpv1 "sigs.k8s.io/karpenter/pkg/apis/v1"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/settings"
	"github.com/kops-karpenter/kops-karpenter/internal/words"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// imported is a pool on its way to being a group.
type imported struct {
	*draft.Import
	group *kops.InstanceGroup
	// written is the Pair before any of it went to a field.
	written draft.Pair
	// old is what is left of the group that the new one started as, or nil.
	old *kops.InstanceGroup
	// startupTaints are the pool's that go to the group's taints.
	startupTaints []corev1.Taint
	// patches holds what each annotation says.
	patches map[string]*difference
}

func (i *imported) build() {
	i.group = i.Base.DeepCopy()
	for _, inference := range i.Inferences {
		inference.Apply(i.group)
	}
}

// importPools makes a group of each pair. The annotations are the difference between the pair and what the group
// really renders, so they follow the mapping without knowing it. Each step sees what the group renders after the one before.
func (c *conversion) importPools(ctx context.Context, pairs []*draft.Pair) ([]*imported, error) {
	var imports []*imported
	for _, pair := range pairs {
		imports = append(imports, c.begin(pair))
	}
	if len(imports) == 0 || c.Findings.HasErrors() {
		return nil, nil
	}
	for _, step := range []func(i *imported, rendered *published.Group){
		func(i *imported, rendered *published.Group) {
			pool := draft.TypedPoolOf(rendered.NodePools[0].Object)
			i.keepStartupTaints(pool)
			i.inferArchitectures(pool)
			c.inferInstanceRequirements(i, pool)
			c.inferKubelet(i, rendered.NodeClass.Object)
		},
		// The class's patch shapes the pool.
		func(i *imported, rendered *published.Group) {
			i.patch(api.NodeClassAnnotation, i.Class, rendered.NodeClass)
		},
		func(i *imported, rendered *published.Group) {
			i.patch(api.NodePoolAnnotation, i.Pool, rendered.NodePools[0])
		},
	} {
		rendered, err := c.renderImports(ctx, imports)
		for err != nil && withdraw(imports, err) {
			rendered, err = c.renderImports(ctx, imports)
		}
		if err != nil {
			return imports, err
		}
		for _, i := range imports {
			step(i, rendered[i.group.Name])
			i.build()
		}
	}
	return imports, nil
}

func (c *conversion) renderImports(ctx context.Context, imports []*imported) (map[string]*published.Group, error) {
	groups := make([]*kops.InstanceGroup, len(imports))
	for n, i := range imports {
		groups[n] = i.group
	}
	rendered, _, err := c.render(ctx, groups)
	return rendered, err
}

// withdraw takes back the inferences that made fields which kOps refuses, and reports whether there were any.
func withdraw(imports []*imported, err error) bool {
	findings, _ := errors.AsType[finding.List](err)
	withdrawn := false
	for _, i := range imports {
		if len(i.patches) > 0 {
			// The patches were worked out from the fields, so no field can be withdrawn now.
			return false
		}
		before := len(i.Inferences)
		i.Inferences = slices.DeleteFunc(i.Inferences, func(inference *draft.Inference) bool {
			return slices.ContainsFunc(findings, func(f finding.Finding) bool {
				return f.Severity == finding.Error && f.Object == api.KindInstanceGroup+"/"+i.group.Name &&
					slices.ContainsFunc(inference.Fields, func(field string) bool { return strings.HasPrefix(f.Field, field) })
			})
		})
		withdrawn = withdrawn || len(i.Inferences) < before
		i.build()
	}
	return withdrawn
}

func (i *imported) patch(annotation string, written, rendered *unstructured.Unstructured) {
	d := diff(patchable(rendered), i.target(written, rendered), volumesPath(i.Table))
	i.patches[annotation] = d
	if d.unmergeable {
		draft.Annotate(i.Base, annotation, d.operations)
	} else if len(d.patch) > 0 {
		draft.Annotate(i.Base, annotation, d.patch)
	}
}

// verify proves the result: the finished group must need no further patch. It also reports what the group changes.
func (i *imported) verify(rendered *published.Group, drift cloud.Drift) finding.List {
	check := func(written, rest, rendered *unstructured.Unstructured, on locator) finding.List {
		findings := i.reportChanges(written, rendered, drift, on)
		for _, missing := range diff(patchable(rendered), i.target(rest, rendered), volumesPath(i.Table)).operations {
			findings = append(findings, on(finding.Error, missing.field, "no group renders this field as it is written", "Change or remove it"))
		}
		return findings
	}
	return append(check(i.written.Pool, i.Pool, rendered.NodePools[0], i.OnPool), check(i.written.Class, i.Class, rendered.NodeClass, i.OnClass)...)
}

// reportReplaced says which fields of the old group give way to the pool and class.
func (c *conversion) reportReplaced(i *imported) {
	if i.old == nil {
		return
	}
	was := asMap(i.old.Spec)
	for _, path := range fieldpath.Differences("", was, asMap(i.group.Spec)) {
		if fieldpath.Get(was, path) != nil && path != "taints" && path != "manager" {
			c.on(i.old).Note("spec."+path, fmt.Sprintf("%s and its class decided this, so the group %s has what they say", i.PoolOrigin.Object, i.group.Name), "")
		}
	}
}

// trace moves a finding about an annotation to the field that the entry came from.
func (i *imported) trace(f finding.Finding) finding.Finding {
	for annotation, written := range map[string]*unstructured.Unstructured{api.NodePoolAnnotation: i.written.Pool, api.NodeClassAnnotation: i.written.Class} {
		if path, ok := strings.CutPrefix(f.Field, settings.Field(annotation, "")); ok && i.patches[annotation] != nil {
			path = i.patches[annotation].reindex(strings.TrimPrefix(path, "."), written.Object)
			if written == i.written.Pool {
				return i.OnPool(f.Severity, path, f.Cause, f.Remedy)
			}
			return i.OnClass(f.Severity, path, f.Cause, f.Remedy)
		}
	}
	if f.Field == "metadata.name" {
		return i.OnPool(f.Severity, f.Field, f.Cause, f.Remedy)
	}
	return f
}

// begin makes the group's first draft.
func (c *conversion) begin(pair *draft.Pair) *imported {
	i := &imported{Import: &draft.Import{Inputs: &c.Inputs, Pair: pair, Table: c.driver.Traits().Fields}, patches: map[string]*difference{}}
	c.Findings = slices.Concat(c.Findings, dropOwnerMarks(pair.Pool, i.OnPool), dropOwnerMarks(pair.Class, i.OnClass))
	if !pair.Legacy() {
		applyDefaults(pair.Pool, poolDefaults)
	}
	i.written = draft.Pair{Pool: pair.Pool.DeepCopy(), Class: pair.Class.DeepCopy()}
	applyDefaults(i.written.Class, c.migrator.ClassDefaults)
	i.Base = c.baseOf(i)
	if draft.Decode(pair.Pool.Object, &i.TypedPool, func(path, cause, remedy string) { i.ReportPool(finding.Error, path, cause, remedy) }) {
		c.migrator.Infer(i.Import)
		c.inferPool(i)
		i.inferScript()
	}
	if pair.Version == draft.V1Alpha5 && c.holdRollout(i.Base) {
		i.ReportPool(finding.Note, "", rolloutNote, rolloutRemedy)
	}
	i.build()
	return i
}

// baseOf starts from the group that configured the pool's nodes, if there is one: it has their hooks, files and kubelet.
func (c *conversion) baseOf(i *imported) *kops.InstanceGroup {
	name := i.Pool.GetName()
	if namesake := api.GroupNamed(c.Groups, name); namesake != nil && !namesake.IsKarpenterManaged() {
		i.ReportPool(finding.Error, "metadata.name", "a group of this name exists, and Karpenter does not manage it", "Give the pool another name")
	}
	old := cmp.Or(c.migrator.ConfiguredBy(i.Import), api.GroupNamed(c.Groups, name))
	base := &kops.InstanceGroup{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: kops.InstanceGroupSpec{Role: kops.InstanceGroupRoleNode}}
	if old != nil {
		base = successor(old, name)
		clearPoolFields(base, draft.TypedPoolOf(i.Pool.Object), c.on(old))
		i.old = successor(base, old.Name)
		if old.IsKarpenterManaged() && !slices.Contains(c.poolNames, old.Name) {
			c.on(old).Warning("spec.manager",
				fmt.Sprintf("it supplied the bootstrap script of %s, and now gets a NodePool of its own, without the limits, taints and requirements of that pool", i.PoolOrigin.Object),
				fmt.Sprintf(`If it is there only for the script, remove it from your files, or run "delete instancegroup %s" after the migration`, words.Shell(old.Name)))
		}
	}
	base.Spec.Manager, base.Spec.Role = kops.InstanceManagerKarpenter, kops.InstanceGroupRoleNode
	if c.HasCluster {
		metav1.SetMetaDataLabel(&base.ObjectMeta, kops.LabelClusterName, c.Cluster.Name)
	}
	return base
}

// clearPoolFields removes the fields that had no effect, because the pool decided, and would have one now.
func clearPoolFields(g *kops.InstanceGroup, pool *draft.TypedPool, report finding.Reporter) {
	const cause = "the pool decided this, and still does, so it is left out"
	spec := &g.Spec
	dropAutoscalingFields(spec, report)
	draft.Drop(&spec.ExternalLoadBalancers, report, "spec.externalLoadBalancers", "Karpenter's nodes were never attached to them, so it is left out")
	draft.Drop(&spec.MinSize, report, "spec.minSize", cause)
	draft.Drop(&spec.MaxSize, report, "spec.maxSize", cause)
	draft.Drop(&spec.MaxInstanceLifetime, report, "spec.maxInstanceLifetime", cause)
	draft.Drop(&spec.AutoscalePriority, report, "spec.autoscalePriority", cause)
	draft.Drop(&spec.InstanceProtection, report, "spec.instanceProtection", cause)
	// maxPrice is how a group asks for spot only. A NodePool has no price to take its place.
	if fi.ValueOf(spec.MaxPrice) == "" || pool.Allows(karpv1.CapacityTypeLabelKey, provider.OnDemand) || !pool.Allows(karpv1.CapacityTypeLabelKey, provider.Spot) {
		draft.Drop(&spec.MaxPrice, report, "spec.maxPrice", cause)
	}
	draft.Drop(&spec.SpotDurationInMinutes, report, "spec.spotDurationInMinutes", cause)
	if policy := spec.MixedInstancesPolicy; policy != nil {
		draft.Drop(&policy.InstanceRequirements, report, draft.PolicyField+".instanceRequirements", "the pool's own requirements take its place")
		draft.Drop(&policy.OnDemandBase, report, draft.PolicyField+".onDemandBase", cause)
		draft.Drop(&policy.OnDemandAboveBase, report, draft.PolicyField+".onDemandAboveBase", cause)
	}
	spec.MachineType, spec.MixedInstancesPolicy = "", nil
	for _, key := range []string{api.NodePoolAnnotation, api.NodeClassAnnotation} {
		if _, ok := g.Annotations[key]; ok {
			report.Warning(settings.Field(key, ""), "it is written anew from the pool and its class", "")
			delete(g.Annotations, key)
		}
	}
}
