// Package addon turns the addon's templates into objects, and objects into YAML and back.
//
// A template only substitutes values that are already computed, and passes each through the function json,
// so that no user's text can become YAML syntax.
package addon

import (
	"bytes"
	"encoding/json"
	"fmt"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	// kOps's fork, because text/template keeps the linker from dropping the cloud SDKs' unused methods.
	"k8s.io/kops/third_party/forked/text/template"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/upup/models"
)

// templates holds the addon's templates by file name. They are parsed once, since some are rendered for every group.
var templates = sync.OnceValues(func() (*template.Template, error) {
	return template.New("").Funcs(template.FuncMap{"json": toJSON}).Option("missingkey=error").
		ParseFS(models.Templates, "cloudup/resources/addons/"+api.AddonName+"/*.yaml.template")
})

// Objects renders the template <name>.yaml.template.
func Objects(name string, values any) ([]*unstructured.Unstructured, error) {
	parsed, err := templates()
	if err != nil {
		return nil, fmt.Errorf("parsing the addon's templates: %w", err)
	}
	var text bytes.Buffer
	if err := parsed.ExecuteTemplate(&text, name+".yaml.template", values); err != nil {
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
