package input

import (
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/kops/pkg/apis/kops"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// Locate returns the findings with the file and line of each field that was read from these files, and its path as
// the object's API version spells it. For a field that the file does not set, the line is that of the nearest parent.
func (s *Specs) Locate(findings finding.List) finding.List {
	byID := map[string]*object{}
	for _, o := range s.objects {
		if byID[o.id()] == nil || o.isKops() {
			byID[o.id()] = o
		}
	}
	located := slices.Clone(findings)
	for i := range located {
		f := &located[i]
		o := byID[f.Object]
		if o == nil || f.File != "" {
			continue
		}
		if o.isKops() {
			f.Field = respell(o.kind, o.version, f.Field)
		}
		f.File, f.Line = o.file, o.line(f.Field)
	}
	return located
}

// line returns the line of the field, or of as much of its path as the object has.
func (o *object) line(path string) int {
	return lineOf(o.root, o.root.Line, path)
}

func lineOf(n *yaml.Node, line int, path string) int {
	if path == "" {
		return line
	}
	segment, rest, _ := nextSegment(path)
	switch n.Kind {
	case yaml.MappingNode:
		for _, e := range Entries(n) {
			if e.Key.Value == segment {
				return lineOf(e.Value, e.Key.Line, rest)
			}
			// Paths from kOps's validation put a dot before a map key, though the key has dots itself.
			if rest, ok := cutField(path, "."+e.Key.Value); ok {
				return lineOf(e.Value, e.Key.Line, rest)
			}
		}
	case yaml.SequenceNode:
		for i, item := range n.Content {
			if item := Resolve(item); segment == strconv.Itoa(i) || segment == TextAt(item, "name") {
				return lineOf(item, item.Line, rest)
			}
		}
	case yaml.ScalarNode:
		// An annotation holds YAML of its own, and a literal block keeps its lines.
		if n.Style == yaml.LiteralStyle {
			for root, problem := range Documents(n.Value, newBudget()) {
				if problem == nil {
					return n.Line + lineOf(root, line-n.Line, path)
				}
			}
		}
	}
	return line
}

// FromKops restates the errors of kOps's validation as findings, with the fields spelt as the state store does.
func FromKops(kind, name string, errs field.ErrorList) finding.List {
	// kOps gives some paths a wrong start.
	starts := [][2]string{{name + ".spec.", "spec."}, {"spec.metadata.", "metadata."}, {"objectMeta.", "metadata."}}
	if kind == api.KindInstanceGroup {
		starts = append(starts, [2]string{"spec.networking.", "spec."}, [2]string{"additionalUserData.", "spec.additionalUserData."})
	}
	var findings finding.List
	for _, err := range errs {
		path := err.Field
		for _, start := range starts {
			if rest, found := strings.CutPrefix(path, start[0]); found {
				path = start[1] + rest
			}
		}
		shown := *err
		if fieldpath.MayBeSecret(fieldpath.Split(path)) {
			shown.BadValue = field.OmitValueType{}
		}
		if path == "spec.containerd.nvidia" {
			path = "spec.containerd.nvidiaGPU"
		}
		findings.For(kind, name).Error(respell(kind, v1alpha2, path), fieldpath.WithoutLogins(shown.ErrorBody()), "")
	}
	return findings
}

const (
	v1alpha2 = "v1alpha2"
	v1alpha3 = "v1alpha3"
)

// move is a field's path in v1alpha2 and in v1alpha3.
type move struct{ old, new string }

var gcpNetworking = move{"spec.networking.gce", "spec.networking.gcp"}

// moves lists the fields that changed by more than the case of a letter. The first match counts.
var moves = map[string][]move{
	api.KindInstanceGroup: {
		{"spec.rootVolumeSize", "spec.rootVolume.size"},
		{"spec.rootVolumeType", "spec.rootVolume.type"},
		{"spec.rootVolumeIops", "spec.rootVolume.iops"},
		{"spec.rootVolumeThroughput", "spec.rootVolume.throughput"},
		{"spec.rootVolumeOptimization", "spec.rootVolume.optimization"},
		{"spec.rootVolumeEncryption", "spec.rootVolume.encryption"},
		{"spec.rootVolumeEncryptionKey", "spec.rootVolume.encryptionKey"},
	},
	api.KindCluster: {
		{"spec.configBase", "spec.configStore.base"},
		{"spec.keyStore", "spec.configStore.keypairs"},
		{"spec.secretStore", "spec.configStore.secrets"},
		{"spec.masterKubelet", "spec.controlPlaneKubelet"},
		{"spec.masterPublicName", "spec.api.publicName"},
		{"spec.additionalSans", "spec.api.additionalSANs"},
		{"spec.kubernetesApiAccess", "spec.api.access"},
		gcpNetworking,
		{"spec.subnets", "spec.networking.subnets"},
		{"spec.networkCIDR", "spec.networking.networkCIDR"},
		{"spec.additionalNetworkCIDRs", "spec.networking.additionalNetworkCIDRs"},
		{"spec.networkID", "spec.networking.networkID"},
		{"spec.topology.dns.type", "spec.networking.topology.dns"},
		{"spec.topology", "spec.networking.topology"},
		{"spec.serviceClusterIPRange", "spec.networking.serviceClusterIPRange"},
		{"spec.podCIDR", "spec.networking.podCIDR"},
		{"spec.nonMasqueradeCIDR", "spec.networking.nonMasqueradeCIDR"},
		{"spec.egressProxy", "spec.networking.egressProxy"},
		{"spec.isolateMasters", "spec.networking.isolateControlPlane"},
		{"spec.DisableSubnetTags", "spec.networking.tagSubnets"},
		{"spec.project", "spec.cloudProvider.gce.project"},
		{"spec.cloudConfig.gceServiceAccount", "spec.cloudProvider.gce.serviceAccount"},
		{"spec.cloudConfig.gceUseStartupScript", "spec.cloudProvider.gce.useStartupScript"},
		{"spec.cloudConfig.gcpPDCSIDriver", "spec.cloudProvider.gce.pdCSIDriver"},
		{"spec.cloudConfig.nodeTags", "spec.cloudProvider.gce.nodeTags"},
		{"spec.cloudConfig.nodeInstancePrefix", "spec.cloudProvider.gce.nodeInstancePrefix"},
		{"spec.cloudConfig.awsEBSCSIDriver", "spec.cloudProvider.aws.ebsCSIDriver"},
		{"spec.cloudConfig.nodeIPFamilies", "spec.cloudProvider.aws.nodeIPFamilies"},
		{"spec.cloudConfig.useIPBasedNodeNames", "spec.cloudProvider.aws.useIPBasedNodeNames"},
		{"spec.awsLoadBalancerController", "spec.cloudProvider.aws.loadBalancerController"},
		{"spec.nodeTerminationHandler", "spec.cloudProvider.aws.nodeTerminationHandler"},
		{"spec.podIdentityWebhook", "spec.cloudProvider.aws.podIdentityWebhook"},
		{"spec.warmPool", "spec.cloudProvider.aws.warmPool"},
	},
}

// towards returns the path in the other version, then the path in this one.
func (m move) towards(version string) (from, to string) {
	if version == v1alpha2 {
		return m.new, m.old
	}
	return m.old, m.new
}

// cutField returns what follows the field in path, if path is that field or lies within it.
func cutField(path, field string) (rest string, ok bool) {
	rest, ok = strings.CutPrefix(path, field)
	return rest, ok && (rest == "" || rest[0] == '.' || rest[0] == '[')
}

// movedFields returns the fields of this version that hold what the other version has at path.
func movedFields(kind, version, path string) []string {
	var fields []string
	for _, m := range moves[kind] {
		from, to := m.towards(version)
		if from == path {
			return []string{to}
		}
		if _, within := cutField(from, path); within {
			fields = append(fields, to)
		}
	}
	return fields
}

// respell returns a field path of either version as the given version spells it.
func respell(kind, version, path string) string {
	for _, m := range moves[kind] {
		from, to := m.towards(version)
		if rest, ok := cutField(path, from); ok {
			path = to + rest
			break
		}
	}
	return matchCase(goType(kops.GroupName, version, kind), path)
}

// matchCase gives each field in the path the case that it has in t.
func matchCase(t reflect.Type, path string) string {
	segment, rest, isIndex := nextSegment(path)
	for t != nil && t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	head := path[:len(path)-len(rest)]
	switch {
	case t == nil || segment == "":
	case isIndex && t.Kind() == reflect.Slice:
		return head + matchCase(t.Elem(), rest)
	case !isIndex:
		for name, field := range fieldsOf(t) {
			if strings.EqualFold(name, segment) {
				return strings.TrimSuffix(head, segment) + name + matchCase(field, rest)
			}
		}
	}
	return path
}

// nextSegment splits "a.b", ".a[0]" or "[key].b" after its first segment.
func nextSegment(path string) (segment, rest string, isIndex bool) {
	if inner, ok := strings.CutPrefix(path, "["); ok {
		segment, rest, _ = strings.Cut(inner, "]")
		return segment, rest, true
	}
	path = strings.TrimPrefix(path, ".")
	if end := strings.IndexAny(path, ".["); end >= 0 {
		return path[:end], path[end:], false
	}
	return path, "", false
}
