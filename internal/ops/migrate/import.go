package migrate

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/draft"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/pools"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/settings"
	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// imported is a pool on its way to being a group.
type imported struct {
	*draft.Import
	group *kops.InstanceGroup
	// wantPool and wantClass are what the group is to render.
	wantPool, wantClass map[string]any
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
// really renders, so they follow the mapping without knowing it. The class comes first, as its patch shapes the pool.
func (c *conversion) importPools(ctx context.Context, pairs []*pools.Pair) ([]*imported, error) {
	var imports []*imported
	for _, pair := range pairs {
		imports = append(imports, c.begin(pair))
	}
	if len(imports) == 0 || c.Findings.HasErrors() {
		return nil, nil
	}
	rendered, err := c.renderImports(ctx, imports)
	for err != nil && withdraw(imports, err) {
		rendered, err = c.renderImports(ctx, imports)
	}
	if err != nil {
		return imports, err
	}
	for _, i := range imports {
		i.wantClass = c.patch(i, api.NodeClassAnnotation, i.Class, rendered[i.group.Name].NodeClass, c.migrator.Class, i.OnClass)
	}
	if rendered, err = c.renderImports(ctx, imports); err != nil {
		return imports, err
	}
	for _, i := range imports {
		i.wantPool = c.patch(i, api.NodePoolAnnotation, i.Pool, rendered[i.group.Name].NodePools[0], poolRules, i.OnPool)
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
		before := len(i.Inferences)
		i.Inferences = slices.DeleteFunc(i.Inferences, func(inference draft.Inference) bool {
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

func (c *conversion) patch(i *imported, annotation string, written, rendered *unstructured.Unstructured, rules cloud.ClassRules, on locator) map[string]any {
	want := target(written, rendered, rules, i.Legacy())
	d := diff(patchable(rendered), want)
	i.patches[annotation] = &d
	if d.unmergeable {
		draft.Annotate(i.group, annotation, d.operations)
	} else if len(d.patch) > 0 {
		draft.Annotate(i.group, annotation, d.patch)
	}
	if !i.Legacy() {
		c.Findings = append(c.Findings, remarks(written, want, rules, d.removed, on)...)
	}
	return want
}

// verify proves the result: the finished group must render its target.
func (i *imported) verify(rendered *published.Group, script string) finding.List {
	const cause = "no group renders this field as it is written"
	var findings finding.List
	for _, path := range diff(patchable(rendered.NodePools[0]), i.wantPool).changed {
		findings = append(findings, i.OnPool(finding.Error, path, cause, "Change or remove it"))
	}
	for _, path := range diff(patchable(rendered.NodeClass), i.wantClass).changed {
		// A patched class may need more from the script.
		if path != "spec."+script {
			findings = append(findings, i.OnClass(finding.Error, path, cause, "Change or remove it"))
		}
	}
	return findings
}

// trace moves a finding about an annotation to the field that the entry came from.
func (i *imported) trace(f finding.Finding) finding.Finding {
	for annotation, written := range map[string]*unstructured.Unstructured{api.NodePoolAnnotation: i.Pool, api.NodeClassAnnotation: i.Class} {
		if path, ok := strings.CutPrefix(f.Field, settings.Field(annotation, "")); ok && i.patches[annotation] != nil {
			path = i.patches[annotation].reindex(strings.TrimPrefix(path, "."), written.Object)
			if written == i.Pool {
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
func (c *conversion) begin(pair *pools.Pair) *imported {
	i := &imported{Import: &draft.Import{Inputs: &c.Inputs, Pair: pair}, patches: map[string]*difference{}}
	if !pair.Legacy() {
		applyDefaults(pair.Pool, poolRules)
		applyDefaults(pair.Class, c.migrator.Class)
	}
	i.Base = c.baseOf(i)
	c.inferPool(i)
	c.migrator.Infer(i.Import)
	c.inferClass(i)
	if pair.Version == pools.V1Alpha5 && c.holdRollout(i.Base) {
		i.ReportPool(finding.Note, "", rolloutNote, "Remove the setting to let Karpenter replace them as soon as they drift")
	}
	i.build()
	return i
}

// baseOf starts from the group that configured the pool's nodes, if there is one: it has their hooks, files and kubelet.
func (c *conversion) baseOf(i *imported) *kops.InstanceGroup {
	name := i.Pool.GetName()
	if namesake := c.Existing(name); namesake != nil && !namesake.IsKarpenterManaged() {
		i.ReportPool(finding.Error, "metadata.name", "a group of this name exists, and Karpenter does not manage it", "Give the pool another name")
	}
	old := cmp.Or(c.migrator.ConfiguredBy(i.Import), c.Existing(name))
	base := &kops.InstanceGroup{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: kops.InstanceGroupSpec{Role: kops.InstanceGroupRoleNode}}
	if old != nil {
		base = successor(old, name)
		clearPoolFields(base, c.on(old))
	}
	base.Spec.Manager, base.Spec.Role = kops.InstanceManagerKarpenter, kops.InstanceGroupRoleNode
	if c.HasCluster {
		metav1.SetMetaDataLabel(&base.ObjectMeta, kops.LabelClusterName, c.Cluster.Name)
	}
	return base
}

// clearPoolFields removes the fields that had no effect, because the pool decided, and would have one now.
func clearPoolFields(g *kops.InstanceGroup, report finding.Reporter) {
	const cause = "the pool decided this, and still does, so it is left out"
	spec := &g.Spec
	dropAutoscalingFields(spec, report)
	draft.Drop(&spec.ExternalLoadBalancers, report, "spec.externalLoadBalancers", "Karpenter's nodes were never attached to them, so it is left out")
	draft.Drop(&spec.MinSize, report, "spec.minSize", cause)
	draft.Drop(&spec.MaxSize, report, "spec.maxSize", cause)
	draft.Drop(&spec.MaxInstanceLifetime, report, "spec.maxInstanceLifetime", cause)
	draft.Drop(&spec.AutoscalePriority, report, "spec.autoscalePriority", cause)
	draft.Drop(&spec.InstanceProtection, report, "spec.instanceProtection", cause)
	draft.Drop(&spec.MaxPrice, report, "spec.maxPrice", cause)
	draft.Drop(&spec.SpotDurationInMinutes, report, "spec.spotDurationInMinutes", cause)
	if policy := spec.MixedInstancesPolicy; policy != nil {
		draft.Drop(&policy.InstanceRequirements, report, draft.PolicyField+".instanceRequirements", "the pool's own requirements take its place")
		draft.Drop(&policy.OnDemandBase, report, draft.PolicyField+".onDemandBase", cause)
		draft.Drop(&policy.OnDemandAboveBase, report, draft.PolicyField+".onDemandAboveBase", cause)
	}
	spec.MachineType, spec.MixedInstancesPolicy, spec.GCPProvisioningModel = "", nil, nil
	for _, key := range []string{api.NodePoolAnnotation, api.NodeClassAnnotation} {
		if _, ok := g.Annotations[key]; ok {
			report.Warning(settings.Field(key, ""), "it is written anew from the pool and its class", "")
			delete(g.Annotations, key)
		}
	}
}
