package provider

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/v1alpha2"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// Fields is one cloud's part of the mapping. The zero value has only what all clouds share.
type Fields struct {
	// Group and Cluster hold rows that complete the shared ones of the same field.
	Group, Cluster []Field
	// Owned lists what no patch may change in a NodeClass, besides the script.
	Owned []Protection
	// Secret lists the paths of a NodeClass, besides the script, whose values a plan does not show.
	Secret []string
	// RootVolumeKey is true in the root volume's entry of the list of volumes, and VolumeNameKey names any other entry.
	RootVolumeKey, VolumeNameKey string
	// ReservedLabelDomains are kept from node labels, as karpenter.sh and the NodeClass's own API group are.
	ReservedLabelDomains []string
	// Check, if set, reports what no row can express about a group as it was written.
	Check func(cluster *kops.Cluster, ig *kops.InstanceGroup, report finding.Reporter)
}

// Field covers a field of a spec and all the fields below it.
type Field struct {
	// Field is spelt as in v1alpha2, without "spec.". It is Name for the object's name, and empty for outputs that no field feeds.
	Field    string
	Handling Handling
	// Outputs has the main one first.
	Outputs []FieldOutput
}

// NameField is the Field of the row for an object's name.
const NameField = "metadata.name"

// Effect is what setting a field does.
type Effect string

// The effects. A field that no row gives one has no meaning on the cloud.
const (
	EffectNone    Effect = ""
	EffectMapped  Effect = "mapped"
	EffectNodeup  Effect = "nodeup"
	EffectWarning Effect = "warning"
	EffectError   Effect = "error"
)

// Handling is what becomes of a field on one cloud.
type Handling struct {
	Effect Effect
	// Text says where a mapped field goes, or why a reported one cannot be honoured.
	Text, Remedy string
	// Harmless is a value that asks for nothing that Karpenter does not do anyway.
	Harmless any
}

// Mapped handles a field that becomes part of the NodePool, the NodeClass or the script.
func Mapped(text string) Handling { return Handling{Effect: EffectMapped, Text: text} }

// Nodeup handles a field that reaches the node in nodeup's config.
func Nodeup(text string) Handling { return Handling{Effect: EffectNodeup, Text: text} }

// Warns handles a field that has no effect.
func Warns(cause, remedy string) Handling {
	return Handling{Effect: EffectWarning, Text: cause, Remedy: remedy}
}

// Refused handles a field that must not be ignored.
func Refused(cause, remedy string) Handling {
	return Handling{Effect: EffectError, Text: cause, Remedy: remedy}
}

// Unless returns the handling with a value that is not reported.
func (h Handling) Unless(value any) Handling {
	h.Harmless = value
	return h
}

// GroupRows returns a row for each field of an InstanceGroupSpec.
func (t Fields) GroupRows() []Field { return complete(groupRows, t.Group) }

// ClusterRows returns a row for each field of a ClusterSpec that reaches a launch template or an instance template, and for Karpenter's own.
func (t Fields) ClusterRows() []Field { return complete(clusterRows, t.Cluster) }

func complete(shared, own []Field) []Field {
	rows := slices.Clone(shared)
	for _, row := range own {
		if i := slices.IndexFunc(rows, func(r Field) bool { return r.Field == row.Field }); i >= 0 {
			rows[i].Outputs = slices.Concat(row.Outputs, rows[i].Outputs)
			if row.Handling.Effect != EffectNone {
				rows[i].Handling = row.Handling
			}
		}
	}
	return rows
}

// Report adds a finding for each field that the group sets and that has no effect on the cloud.
// The fields that are mapped report for themselves whatever part of them is lost.
func (t Fields) Report(cluster *kops.Cluster, ig *kops.InstanceGroup, report finding.Reporter) {
	if t.Check != nil {
		t.Check(cluster, ig, report)
	}
	spec, err := versionedSpec(ig)
	if err != nil {
		report.Error("spec", "cannot be read: "+err.Error(), "")
		return
	}
	for _, r := range t.GroupRows() {
		h, value := r.Handling, fieldpath.Get(spec, r.Field)
		if value == nil || h.Harmless != nil && value == h.Harmless || r.Field == "warmPool" && !ig.Spec.WarmPool.IsEnabled() {
			continue
		}
		switch h.Effect {
		case EffectError:
			report.Error("spec."+r.Field, h.Text, h.Remedy)
		case EffectWarning:
			report.Warning("spec."+r.Field, h.Text, h.Remedy)
		case EffectNone:
			report.Note("spec."+r.Field, "has no meaning on "+strings.ToUpper(string(cluster.GetCloudProvider()))+", in an ordinary group either", "Remove it")
		}
	}
}

// versionedSpec returns a group's spec as v1alpha2 spells it.
func versionedSpec(ig *kops.InstanceGroup) (map[string]any, error) {
	var versioned v1alpha2.InstanceGroupSpec
	if err := v1alpha2.Convert_kops_InstanceGroupSpec_To_v1alpha2_InstanceGroupSpec(&ig.Spec, &versioned, nil); err != nil {
		return nil, err
	}
	return runtime.DefaultUnstructuredConverter.ToUnstructured(&versioned)
}

// Protection is a path that no patch may change.
type Protection struct {
	Path, Reason, Remedy string
	// Suffix narrows it to the entries of a list that end in it, and Entry says what such an entry is.
	Suffix, Entry string
}

// LeaveOut is the remedy for a patch of a path that no field of the group sets.
const LeaveOut = "Leave it out of the patch, and do not replace what holds it"

// Ownership protects a tag or label by which nodes are found.
func Ownership(path string) Protection {
	return Protection{Path: path, Reason: "it says which cluster and group own the nodes", Remedy: LeaveOut}
}

// Protected returns what no patch may change in the spec of a NodePool, or of the cloud's NodeClass.
func (t Fields) Protected(kind string) []Protection {
	if kind == api.KindNodePool {
		return slices.Clone(protectedInPools)
	}
	if t.Script() == "" {
		return slices.Clone(t.Owned)
	}
	return append([]Protection{{Path: t.Script(), Reason: "it is the bootstrap script", Remedy: "Use spec.additionalUserData or spec.hooks"}}, t.Owned...)
}
