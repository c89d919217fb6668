package input

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kopscodecs"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

const (
	kindSSHCredential = "SSHCredential"

	// oldGroupName is the API group of early kOps releases.
	oldGroupName = "kops"
)

var (
	kopsKinds       = []string{api.KindCluster, api.KindInstanceGroup, kindSSHCredential}
	kopsAPIVersions = []string{kops.GroupName + "/" + v1alpha2, kops.GroupName + "/" + v1alpha3}
)

// source is the file that an object came from.
type source struct {
	file    string
	damaged bool
}

// metaType is an apiVersion and a kind, as written.
type metaType struct{ apiVersion, kind string }

// object is one document or list item.
type object struct {
	source
	root                                  *yaml.Node
	group, version, kind, namespace, name string
	value                                 runtime.Object
}

// id is the object's name in findings.
func (o *object) id() string {
	return strings.TrimSuffix(o.kind+"/"+o.name, "/")
}

func (o *object) isKops() bool    { return o.group == kops.GroupName }
func (o *object) isCluster() bool { return o.isKops() && o.kind == api.KindCluster }

func (o *object) clusterName() string {
	if o.isCluster() {
		return o.name
	}
	return TextAt(o.root, "metadata", "labels", kops.LabelClusterName)
}

// readDocument adds the object, or the items of the list, that root holds. An item may leave its type to the list.
func (l *loader) readDocument(from source, root *yaml.Node, inherited metaType) {
	root = Resolve(root)
	written := metaType{TextAt(root, "apiVersion"), TextAt(root, "kind")}
	if written == (metaType{}) {
		written = inherited
	}
	o := &object{
		source: from, root: root, kind: written.kind,
		name: TextAt(root, "metadata", "name"), namespace: TextAt(root, "metadata", "namespace"),
	}

	switch {
	case l.stopped || IsNull(root) || (root.Kind == yaml.MappingNode && len(root.Content) == 0):
	case root.Kind == yaml.SequenceNode:
		for _, item := range root.Content {
			l.readDocument(from, item, inherited)
		}
	case root.Kind != yaml.MappingNode:
		l.objectError(o, "", fmt.Sprintf("expected an object with apiVersion and kind, found %s", describe(root)), "")
	case written.kind == "List" || (strings.HasSuffix(written.kind, "List") && Child(root, "items") != nil):
		l.readList(o, written)
	case l.identify(o, written):
		l.collect(o)
	}
}

func (l *loader) readList(list *object, written metaType) {
	// The items are checked one by one, under their own names.
	type envelope struct {
		metav1.TypeMeta `json:",inline"`
		Metadata        unchecked   `json:"metadata"`
		Items           []unchecked `json:"items"`
	}
	(&checker{loader: l, object: list}).value(list.root, reflect.TypeFor[envelope](), "")

	var itemType metaType
	if written.kind != "List" {
		itemType = metaType{written.apiVersion, strings.TrimSuffix(written.kind, "List")}
	}
	if items := Child(list.root, "items"); items != nil && items.Kind == yaml.SequenceNode {
		l.readDocument(list.source, items, itemType)
	}
}

// identify sets the object's group and version. A near miss of a kOps type is an error:
// kOps would store it as an additional object, and the cluster would lack what it describes.
func (l *loader) identify(o *object, written metaType) bool {
	if written.apiVersion == "" || written.kind == "" {
		l.missingType(o, "apiVersion", written.apiVersion)
		l.missingType(o, "kind", written.kind)
		return false
	}
	gv, err := schema.ParseGroupVersion(written.apiVersion)
	if gv.Group == oldGroupName {
		gv.Group = kops.GroupName
	}
	o.group, o.version = gv.Group, gv.Version

	likelyKind := ClosestWord(o.kind, kopsKinds)
	likelyVersion := ClosestWord(gv.String(), kopsAPIVersions)
	meantForKops := o.isKops() || likelyVersion != "" || o.kind == api.KindInstanceGroup ||
		(o.kind == api.KindCluster && (!strings.Contains(o.group, ".") || strings.Contains(o.group, oldGroupName)))
	switch {
	case meantForKops && !slices.Contains(kopsAPIVersions, gv.String()):
		l.objectError(o, "apiVersion", fmt.Sprintf("unknown API version %q", written.apiVersion), suggest(likelyVersion, kopsAPIVersions))
	case meantForKops && likelyKind != o.kind:
		l.objectError(o, "kind", fmt.Sprintf("%q is not a kind that a spec file can hold", o.kind), suggest(likelyKind, kopsKinds))
	case err != nil:
		l.objectError(o, "apiVersion", fmt.Sprintf("%q is not of the form group/version", written.apiVersion), "")
	case ClosestWord(o.kind, []string{"List"}) != "" && Child(o.root, "items") != nil:
		l.objectError(o, "kind", fmt.Sprintf("unknown kind %q", o.kind), suggest("List", nil))
	default:
		return true
	}
	return false
}

func (l *loader) missingType(o *object, field, value string) {
	if value != "" {
		return
	}
	for _, e := range Entries(o.root) {
		if e.Key.Value != field && ClosestWord(e.Key.Value, []string{field}) != "" {
			l.objectError(o, e.Key.Value, "unknown field", suggest(field, nil))
			return
		}
	}
	l.objectError(o, field, "the field is missing", "Add it, or remove the --- that cuts an object in two")
}

// suggest names the likely spelling, or else all the choices.
func suggest(likely string, choices []string) string {
	if likely != "" {
		return fmt.Sprintf("Did you mean %q?", likely)
	}
	return "Use one of " + strings.Join(choices, ", ")
}

// collect adds the object, still without its value.
func (l *loader) collect(o *object) {
	if o.isKops() && o.kind == api.KindInstanceGroup {
		if l.groups++; l.groups > MaxGroups {
			l.refuse(finding.Finding{
				File: o.file, Line: o.root.Line,
				Cause: fmt.Sprintf("the input has more than the limit of %d InstanceGroups", MaxGroups), Remedy: "Use fewer groups",
			})
			return
		}
	}
	if budget := (Budget{Values: maxObjectValues, Bytes: maxExpandedSize, Depth: maxDepth}); budget.Spend(o.root) != nil {
		l.objectError(o, "", fmt.Sprintf("with its aliases written out, the object passes the limit of %d values", maxObjectValues), "Make it smaller")
		return
	}
	if len(l.objects) == maxDocuments {
		l.refuse(finding.Finding{
			File: o.file, Line: o.root.Line,
			Cause: fmt.Sprintf("the input has more than the limit of %d objects", maxDocuments), Remedy: "Split the input",
		})
		return
	}
	l.objects = append(l.objects, o)
}

// decodeAll follows the reading of all files, so that input past a limit is refused before the costly part.
func (l *loader) decodeAll() {
	for _, o := range l.objects {
		if !l.stopped {
			l.decode(o)
		}
	}
}

// decode checks the object, and gives it a value unless it has faults.
func (l *loader) decode(o *object) {
	before := l.errors
	fields, _ := (&checker{loader: l, object: o}).value(o.root, goType(o.group, o.version, o.kind), "").(map[string]any)
	if o.isKops() {
		l.checkKopsObject(o)
	}
	if l.errors > before {
		return
	}

	u := &unstructured.Unstructured{Object: fields}
	u.SetGroupVersionKind(schema.GroupVersionKind{Group: o.group, Version: o.version, Kind: o.kind})
	if !o.isKops() {
		o.value = u
		return
	}
	data, err := json.Marshal(u.Object)
	if err == nil {
		o.value, err = runtime.Decode(kopscodecs.Codecs.UniversalDecoder(kops.SchemeGroupVersion), data)
	}
	if err != nil {
		o.value = nil
		l.objectError(o, "", err.Error(), "")
	}
}

// goType returns the struct that kOps decodes such an object into, or nil for an object that is not kOps's.
func goType(group, version, kind string) reflect.Type {
	if group != kops.GroupName {
		return nil
	}
	return kopscodecs.Scheme.AllKnownTypes()[schema.GroupVersionKind{Group: group, Version: version, Kind: kind}]
}

// checkKopsObject finds what has the right type and yet would be misread.
func (l *loader) checkKopsObject(o *object) {
	switch {
	case o.kind == kindSSHCredential:
		if TextAt(o.root, "spec", "publicKey") == "" {
			l.objectError(o, "spec.publicKey", "the key is missing", "")
		}
	case o.name == "":
		l.objectError(o, "metadata.name", "the name is missing", "")
	default:
		if err := CheckName(o.name); err != nil {
			l.objectError(o, "metadata.name", err.Error(), "")
		}
	}
	for _, field := range []string{"spec.cloudLabels", "spec.nodeLabels", "spec.taints", "spec.kubelet.nodeLabels", "spec.kubelet.taints"} {
		if n := Child(o.root, strings.Split(field, ".")...); n != nil {
			count := len(n.Content)
			if n.Kind == yaml.MappingNode {
				count = len(Entries(n))
			}
			if count > maxLabels {
				l.objectError(o, field, fmt.Sprintf("it has %d entries, and the limit is %d", count, maxLabels), "Remove some")
			}
		}
	}
	if o.kind != api.KindInstanceGroup {
		return
	}

	managers := []string{string(kops.InstanceManagerKarpenter), string(kops.InstanceManagerCloudGroup)}
	if manager := TextAt(o.root, "spec", "manager"); manager != "" && !slices.Contains(managers, manager) {
		l.objectError(o, "spec.manager", fmt.Sprintf("unknown manager %q", manager), suggest(ClosestWord(manager, managers), managers))
	}
	// v1alpha2 still has this field, but nothing converts it.
	const dropped = "rootVolumeDeleteOnTermination"
	if value := Child(o.root, "spec", dropped); value != nil && Scalar(value) == false {
		l.findings = append(l.findings, finding.Finding{
			Severity: finding.Warning, Object: o.id(), Field: "spec." + dropped, File: o.file, Line: value.Line,
			Cause: "kOps no longer reads this field, and a root volume is always deleted with its instance", Remedy: "Remove it",
		})
	}
}

// CheckName refuses a name that cannot be a file's name in the state store.
func CheckName(name string) error {
	if name == "" || name == "." || name == ".." || strings.ContainsAny(name, "/\\ \t\n\x00") {
		return fmt.Errorf("%q cannot be a name, which holds no slash or white space and is more than dots", name)
	}
	return nil
}
