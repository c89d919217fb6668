package input

import (
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kops/pkg/kopscodecs"

	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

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
