package provider_test

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"

	"k8s.io/kops/pkg/apis/kops/v1alpha2"

	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
)

// page returns the text of docs/reference/fields.md. It names every nested field, so that one that kOps adds makes the page stale.
func page() string {
	var page strings.Builder
	page.WriteString(`# Fields

<!-- Generated from the tables in pkg/provider by hack/update-expected.sh. -->

Every field of a Karpenter group either takes effect or is reported. Fields are spelt as in ` + "`kops.k8s.io/v1alpha2`" + `.

| Handling | Meaning |
|---|---|
| mapped | Becomes part of the NodePool, the NodeClass or the script. A value that cannot be honoured in full gets a finding |
| nodeup | Reaches the node in nodeup's config, as in an ordinary group |
| no meaning | An ordinary group on that cloud ignores it too. Setting it gets a note |
| warning | Has no effect, and setting it gets a warning |
| error | Ignoring it would break the workload, so setting it stops the command |

A warning or note that you have read can be silenced with the setting [` + "`accept`" + `](annotations.md).
NVMe instance-store disks are attached without a mapping, and used only with ` + "`instanceStorePolicy`" + `.
`)
	writeTable(&page, "InstanceGroup", provider.Fields.GroupRows)
	writeTable(&page, "Cluster", provider.Fields.ClusterRows)

	page.WriteString("\n## Nested fields of an InstanceGroup\n\nThese are handled as their parent is.\n\n| Parent | Fields |\n|---|---|\n")
	paths := leaves(reflect.TypeFor[v1alpha2.InstanceGroupSpec](), "")
	for _, r := range (provider.Fields{}).GroupRows() {
		var nested []string
		for _, path := range paths {
			if below, ok := strings.CutPrefix(path, r.Field+"."); ok {
				nested = append(nested, below)
			}
		}
		if len(nested) > 0 {
			fmt.Fprintf(&page, "| `%s` | %s |\n", r.Field, strings.Join(nested, ", "))
		}
	}
	return page.String()
}

func writeTable(page *strings.Builder, kind string, rowsOf func(provider.Fields) []provider.Field) {
	fmt.Fprintf(page, "\n## %s\n\n| Field |", kind)
	var columns [][]provider.Field
	for _, driver := range drivers.All() {
		fmt.Fprintf(page, " %s |", strings.ToUpper(string(driver.ID())))
		columns = append(columns, rowsOf(driver.Traits().Fields))
	}
	fmt.Fprintf(page, "\n|---|%s\n", strings.Repeat("---|", len(columns)))
	for i, first := range columns[0] {
		fmt.Fprintf(page, "| `%s` |", first.Field)
		for n, column := range columns {
			h := column[i].Handling
			cell := strings.TrimSuffix(fmt.Sprintf("**%s**: %s", cmp.Or(h.Effect, "no meaning"), h.Text), ": ")
			if n > 0 && h == columns[n-1][i].Handling {
				cell = "the same"
			}
			fmt.Fprintf(page, " %s |", cell)
		}
		page.WriteString("\n")
	}
}

// leaves lists the paths of all the fields below a type that have no fields of kOps's own below them.
func leaves(t reflect.Type, path string) []string {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		t = t.Elem()
	}
	if t.Kind() != reflect.Struct || !strings.HasPrefix(t.PkgPath(), "k8s.io/kops/") {
		return []string{path}
	}
	var paths []string
	for field := range t.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "-" {
			paths = append(paths, leaves(field.Type, strings.Trim(path+"."+name, "."))...)
		}
	}
	return paths
}
