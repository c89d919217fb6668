// Package addon turns the addon's templates into objects, and objects into YAML and back.
//
// A template only substitutes values that are already computed, and passes each through the function json,
// so that no user's text can become YAML syntax.
package addon

import (
	"bytes"
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	// kOps's fork, because text/template keeps the linker from dropping the cloud SDKs' unused methods.
	"k8s.io/kops/third_party/forked/text/template"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/upup/models"
)

// Objects renders the template <name>.yaml.template.
func Objects(name string, values any) ([]*unstructured.Unstructured, error) {
	source, err := models.Templates.ReadFile("cloudup/resources/addons/" + api.AddonName + "/" + name + ".yaml.template")
	if err != nil {
		return nil, fmt.Errorf("reading template %s: %w", name, err)
	}
	parsed, err := template.New(name).Funcs(template.FuncMap{"json": toJSON}).Option("missingkey=error").Parse(string(source))
	if err != nil {
		return nil, fmt.Errorf("parsing template %s: %w", name, err)
	}
	var text bytes.Buffer
	if err := parsed.Execute(&text, values); err != nil {
		return nil, fmt.Errorf("rendering template %s: %w", name, err)
	}
	objects, err := ParseObjects(text.Bytes())
	if err != nil {
		return nil, fmt.Errorf("rendering template %s: %w", name, err)
	}
	return objects, nil
}

// Object renders a template that holds one object.
func Object(name string, values any) (*unstructured.Unstructured, error) {
	objects, err := Objects(name, values)
	if err != nil {
		return nil, err
	}
	if len(objects) != 1 {
		return nil, fmt.Errorf("template %s holds %d objects, not one", name, len(objects))
	}
	return objects[0], nil
}

func toJSON(value any) (string, error) {
	data, err := json.Marshal(value)
	return string(data), err
}
