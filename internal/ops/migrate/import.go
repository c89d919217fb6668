package migrate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/ops/migrate/pools"
	"github.com/kops-karpenter/kops-karpenter/internal/spec/settings"
	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// imported is a pool on its way to being a group.
type imported struct {
	*pools.Pair
	// base is the group before anything is read from the pool and class.
	base *kops.InstanceGroup
	// inferences are the parts of the pool and class that a group has fields for.
	inferences []inference
	group      *kops.InstanceGroup
	// wantPool and wantClass are what the group is to render.
	wantPool, wantClass map[string]any
	// patches holds what each annotation says.
	patches map[string]*difference
}

// inference sets a field of a group. The annotations say whatever the fields leave unsaid, so it can be withdrawn.
type inference struct {
	// fields are the beginnings of the fields that it sets.
	fields []string
	apply  func(g *kops.InstanceGroup)
}

func (i *imported) infer(apply func(g *kops.InstanceGroup), fields ...string) {
	i.inferences = append(i.inferences, inference{fields, apply})
}

func (i *imported) build() {
	i.group = i.base.DeepCopy()
	for _, inference := range i.inferences {
		inference.apply(i.group)
	}
}

// importPools makes a group of each pair. The annotations are the difference between the pair and what the group
// really renders, so they follow the mapping without knowing it. The class comes first, as its patch shapes the pool.
func (c *conversion) importPools(ctx context.Context, pairs []*pools.Pair) ([]*imported, error) {
	var imports []*imported
	for _, pair := range pairs {
		imports = append(imports, c.begin(pair))
	}
	if len(imports) == 0 || c.findings.HasErrors() {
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
		i.wantClass = c.patch(i, api.NodeClassAnnotation, i.Class, rendered[i.group.Name].NodeClass, i.OnClass)
	}
	if rendered, err = c.renderImports(ctx, imports); err != nil {
		return imports, err
	}
	for _, i := range imports {
		i.wantPool = c.patch(i, api.NodePoolAnnotation, i.Pool, rendered[i.group.Name].NodePools[0], i.OnPool)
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
		before := len(i.inferences)
		i.inferences = slices.DeleteFunc(i.inferences, func(inference inference) bool {
			return slices.ContainsFunc(findings, func(f finding.Finding) bool {
				return f.Severity == finding.Error && f.Object == KindGroup+"/"+i.group.Name &&
					slices.ContainsFunc(inference.fields, func(field string) bool { return strings.HasPrefix(f.Field, field) })
			})
		})
		withdrawn = withdrawn || len(i.inferences) < before
		i.build()
	}
	return withdrawn
}

func (c *conversion) patch(i *imported, annotation string, written, rendered *unstructured.Unstructured, on locator) map[string]any {
	want := target(written, rendered, i.Legacy())
	d := diff(patchable(rendered), want)
	i.patches[annotation] = &d
	if d.unmergeable {
		annotate(i.group, annotation, d.operations)
	} else if len(d.patch) > 0 {
		annotate(i.group, annotation, d.patch)
	}
	if !i.Legacy() {
		c.findings = append(c.findings, remarks(written, want, d.removed, on)...)
	}
	return want
}

// verify proves the result: the finished group must render its target.
func (i *imported) verify(rendered *published.Group) finding.List {
	const cause = "no group renders this field as it is written"
	var findings finding.List
	for _, path := range diff(patchable(rendered.NodePools[0]), i.wantPool).changed {
		findings = append(findings, i.OnPool(finding.Error, path, cause, "Change or remove it"))
	}
	for _, path := range diff(patchable(rendered.NodeClass), i.wantClass).changed {
		// A patched class may need more from the script.
		if path != "spec."+published.ScriptField(i.Class.GetKind()) {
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
	i := &imported{Pair: pair, patches: map[string]*difference{}}
	if !pair.Legacy() {
		applyDefaults(pair.Pool)
		applyDefaults(pair.Class)
	}
	i.base = c.baseOf(pair)
	c.inferPool(i)
	if c.onGCE() {
		c.inferGCEClass(i)
	} else {
		c.inferEC2Class(i)
	}
	if pair.Version == pools.V1Alpha5 && c.holdRollout(i.base) {
		c.add(i.OnPool(finding.Note, "", rolloutNote, "Remove the setting to let Karpenter replace them as soon as they drift"))
	}
	i.build()
	return i
}

// baseOf starts from the group that configured the pool's nodes, if there is one: it has their hooks, files and kubelet.
func (c *conversion) baseOf(pair *pools.Pair) *kops.InstanceGroup {
	name := pair.Pool.GetName()
	old := c.group(name)
	if old != nil && !old.IsKarpenterManaged() {
		c.add(pair.OnPool(finding.Error, "metadata.name", "a group of this name exists, and Karpenter does not manage it", "Give the pool another name"))
	}
	if other := c.configuredBy(pair); other != nil && (old == nil || pair.LaunchTemplate != "" && other != old) {
		old = other
	} else if pair.LaunchTemplate != "" && other == nil {
		c.add(pair.OnClass(finding.Error, "spec.launchTemplate", fmt.Sprintf("Karpenter v1 takes no launch template, and no InstanceGroup says what %q holds", pair.LaunchTemplate),
			"Give the group that kOps made it from, or restate the template in the class"))
	}
	base := &kops.InstanceGroup{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: kops.InstanceGroupSpec{Role: kops.InstanceGroupRoleNode}}
	if old != nil {
		base = successor(old, name)
		c.clearPoolFields(base, c.on(old))
	}
	base.Spec.Manager, base.Spec.Role = kops.InstanceManagerKarpenter, kops.InstanceGroupRoleNode
	if c.Cluster != nil {
		metav1.SetMetaDataLabel(&base.ObjectMeta, kops.LabelClusterName, c.Cluster.Name)
	}
	return base
}

// configuredBy finds the group whose launch template or nodeup config the pool's nodes boot with.
func (c *conversion) configuredBy(pair *pools.Pair) *kops.InstanceGroup {
	tag, _ := pools.Get(pair.Class.Object, "spec", "tags", kops.NodeLabelInstanceGroup).(string)
	key, _ := pools.Get(pair.Class.Object, "spec", "metadata", "kops-k8s-io-instance-group-name").(string)
	if pair.LaunchTemplate == "" {
		return c.group(cmp.Or(tag, key))
	}
	// kOps names a template <group>.<cluster>, and both may hold dots.
	var found *kops.InstanceGroup
	for _, g := range c.Groups {
		cluster, ok := strings.CutPrefix(pair.LaunchTemplate, g.Name+".")
		if ok && (c.Cluster == nil || cluster == c.Cluster.Name) && (found == nil || len(g.Name) > len(found.Name)) {
			found = g
		}
	}
	return found
}

// clearPoolFields removes the fields that had no effect, because the pool decided, and would have one now.
func (c *conversion) clearPoolFields(g *kops.InstanceGroup, report finding.Reporter) {
	const cause = "the pool decided this, and still does, so it is left out"
	spec := &g.Spec
	dropAutoscalingFields(spec, report)
	drop(&spec.ExternalLoadBalancers, report, "spec.externalLoadBalancers", "Karpenter's nodes were never attached to them, so it is left out")
	drop(&spec.MinSize, report, "spec.minSize", cause)
	drop(&spec.MaxSize, report, "spec.maxSize", cause)
	drop(&spec.MaxInstanceLifetime, report, "spec.maxInstanceLifetime", cause)
	drop(&spec.AutoscalePriority, report, "spec.autoscalePriority", cause)
	drop(&spec.InstanceProtection, report, "spec.instanceProtection", cause)
	drop(&spec.MaxPrice, report, "spec.maxPrice", cause)
	drop(&spec.SpotDurationInMinutes, report, "spec.spotDurationInMinutes", cause)
	if policy := spec.MixedInstancesPolicy; policy != nil {
		drop(&policy.InstanceRequirements, report, policyField+".instanceRequirements", "the pool's own requirements take its place")
		drop(&policy.OnDemandBase, report, policyField+".onDemandBase", cause)
		drop(&policy.OnDemandAboveBase, report, policyField+".onDemandAboveBase", cause)
	}
	spec.MachineType, spec.MixedInstancesPolicy, spec.GCPProvisioningModel = "", nil, nil
	for _, key := range []string{api.NodePoolAnnotation, api.NodeClassAnnotation} {
		if _, ok := g.Annotations[key]; ok {
			report.Warning(settings.Field(key, ""), "it is written anew from the pool and its class", "")
			delete(g.Annotations, key)
		}
	}
}

func (c *conversion) add(f finding.Finding) { c.findings = append(c.findings, f) }
