package input

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kops/pkg/apis/kops"
	kopsv1alpha2 "k8s.io/kops/pkg/apis/kops/v1alpha2"
	"k8s.io/kops/pkg/commands"
	"k8s.io/kops/pkg/kopscodecs"
	"k8s.io/kops/util/pkg/reflectutils"
	"sigs.k8s.io/kustomize/kyaml/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

// annotationPath matches metadata.annotations[KEY] with a path into the annotation's YAML, and the spellings without brackets.
var annotationPath = regexp.MustCompile(`(?s)^(?:cluster\.|instancegroup\.)?metadata\.annotations(?:\["?([^\]"=]+)"?\]([^=]*)|[.=]([^=]+))(=.*)?$`)

// IsAnnotationEdit reports whether an item of --set is about an annotation.
func IsAnnotationEdit(item string) bool { return annotationPath.MatchString(item) }

// Edit applies --unset and then --set to a Cluster or an InstanceGroup. Beyond what kOps takes, a field may be spelt
// as v1alpha2 has it, and may be an annotation or a key within one.
func Edit(object runtime.Object, unsets, sets []string) error {
	for _, path := range unsets {
		if err := editField(object, path, false); err != nil {
			return fmt.Errorf("--unset %s: %w", path, err)
		}
	}
	for _, item := range sets {
		path, _, hasValue := strings.Cut(item, "=")
		if !hasValue {
			return fmt.Errorf("--set %s: write it as field=value", path)
		}
		if err := editField(object, item, true); err != nil {
			return fmt.Errorf("--set %s: %w", path, err)
		}
	}
	return nil
}

func editField(object runtime.Object, item string, set bool) error {
	if m := annotationPath.FindStringSubmatch(item); m != nil {
		name, within := m[1]+m[3], strings.TrimPrefix(m[2], ".")
		// The names of ours have no dot, so they need no brackets.
		if strings.HasPrefix(m[3], "kops-karpenter/") {
			name, within, _ = strings.Cut(m[3], ".")
		}
		return editAnnotation(object.(metav1.Object), name, fieldpath.Split(within), strings.TrimPrefix(m[4], "="), set)
	}
	// A failed attempt leaves the empty parents that it made, so it is tried on a copy.
	asKops := editAsKops(object.DeepCopyObject(), item, set)
	if asKops == nil {
		return editAsKops(object, item, set)
	}
	var versioned runtime.Object = &kopsv1alpha2.InstanceGroup{}
	if _, isCluster := object.(*kops.Cluster); isCluster {
		versioned = &kopsv1alpha2.Cluster{}
	}
	// A conversion would also fill in fields that are never written, and those would bring back what is unset.
	data, err := kopscodecs.ToVersionedJSON(object)
	if err := cmp.Or(err, json.Unmarshal(data, versioned)); err != nil {
		return err
	}
	path, value, _ := strings.Cut(strings.TrimPrefix(strings.TrimPrefix(item, "cluster."), "instancegroup."), "=")
	if set {
		err = reflectutils.SetString(versioned, path, value)
	} else {
		err = reflectutils.Unset(versioned, path)
	}
	if err != nil && strings.Contains(err.Error(), " not found in ") {
		return asKops
	}
	return cmp.Or(err, convertInto(object, versioned))
}

// convertInto empties the object first, since kOps's conversion leaves the fields that the other version has nothing for.
func convertInto(object, versioned runtime.Object) error {
	switch object := object.(type) {
	case *kops.Cluster:
		*object = kops.Cluster{}
	case *kops.InstanceGroup:
		*object = kops.InstanceGroup{}
	}
	return kopscodecs.Scheme.Convert(versioned, object, nil)
}

func editAsKops(object runtime.Object, item string, set bool) error {
	cluster, isCluster := object.(*kops.Cluster)
	switch items := []string{item}; {
	case isCluster && set:
		return commands.SetClusterFields(items, cluster)
	case isCluster:
		return commands.UnsetClusterFields(items, cluster)
	case set:
		return commands.SetInstancegroupFields(items, object.(*kops.InstanceGroup))
	default:
		return commands.UnsetInstancegroupFields(items, object.(*kops.InstanceGroup))
	}
}

// editAnnotation changes an annotation, or the key at a path in its YAML. Its other keys and its comments stay.
func editAnnotation(object metav1.Object, name string, path []string, value string, set bool) error {
	annotations := object.GetAnnotations()
	if len(path) > 0 {
		var err error
		if value, err = editYAML(annotations[name], path, value, set); err != nil {
			return err
		}
	}
	if value == "" {
		delete(annotations, name)
		return nil
	}
	if annotations == nil {
		annotations = map[string]string{}
	}
	annotations[name] = value
	object.SetAnnotations(annotations)
	return nil
}

func editYAML(text string, path []string, value string, set bool) (string, error) {
	root := yaml.NewMapRNode(nil)
	if strings.TrimSpace(text) != "" {
		var err error
		if root, err = yaml.Parse(text); err != nil || root.YNode().Kind != yaml.MappingNode {
			return "", errors.New("the annotation does not hold a YAML mapping; set the whole of it")
		}
	}
	parents, key := path[:len(path)-1], path[len(path)-1]
	steps := []yaml.Filter{yaml.Lookup(parents...), yaml.Clear(key)}
	if set {
		parsed, err := yaml.Parse(cmp.Or(value, `""`))
		if err != nil {
			return "", fmt.Errorf("the value is not YAML; put text in quotes: %w", err)
		}
		steps = []yaml.Filter{yaml.LookupCreate(yaml.MappingNode, parents...), yaml.FieldSetter{Name: key, Value: parsed, OverrideStyle: true}}
	}
	if err := root.PipeE(steps...); err != nil {
		// The library's error quotes the annotation.
		return "", fmt.Errorf("%s is not a mapping", strings.Join(parents, "."))
	}
	if len(root.Content()) == 0 {
		return "", nil
	}
	return root.String()
}

// Differences lists the fields in which two Clusters or two InstanceGroups differ, as the state store spells them.
// It leaves out what the store itself keeps in their metadata.
func Differences(before, after runtime.Object) ([]string, error) {
	var documents [2]any
	for i, object := range []runtime.Object{before, after} {
		data, err := kopscodecs.ToVersionedJSON(object)
		if err == nil {
			err = json.Unmarshal(data, &documents[i])
		}
		if err != nil {
			return nil, fmt.Errorf("comparing specs: %w", err)
		}
	}
	paths := fieldpath.Differences("", documents[0], documents[1])
	return slices.DeleteFunc(paths, func(path string) bool { return path == "metadata.creationTimestamp" || path == "metadata.generation" }), nil
}
