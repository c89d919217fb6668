package provider_test

import (
	"flag"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/v1alpha2"

	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider/aws"
)

var update = flag.Bool("update", false, "rewrite docs/reference/fields.md")

func covers(r provider.Field, path string) bool {
	return path == r.Field || strings.HasPrefix(path, r.Field+".")
}

func TestEveryFieldOfAGroupHasOneRow(t *testing.T) {
	for _, path := range leaves(reflect.TypeFor[v1alpha2.InstanceGroupSpec](), "") {
		if rows := slices.DeleteFunc(provider.Fields{}.GroupRows(), func(r provider.Field) bool { return !covers(r, path) }); len(rows) != 1 {
			t.Errorf("spec.%s has %d rows in the table. Decide what becomes of it on each cloud", path, len(rows))
		}
	}
}

func TestEveryRowNamesAField(t *testing.T) {
	for spec, rows := range map[reflect.Type][]provider.Field{
		reflect.TypeFor[v1alpha2.InstanceGroupSpec](): provider.Fields{}.GroupRows(), reflect.TypeFor[v1alpha2.ClusterSpec](): provider.Fields{}.ClusterRows(),
	} {
		paths := leaves(spec, "")
		for _, r := range rows {
			if !slices.ContainsFunc(paths, func(path string) bool { return covers(r, path) }) {
				t.Errorf("%s has no field %s", spec.Name(), r.Field)
			}
		}
	}
}

// fill sets every field, so that a row whose path does not survive kOps's conversion shows up.
func fill(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0))
	case reflect.Struct:
		for i := range v.NumField() {
			if strings.HasPrefix(v.Type().PkgPath(), "k8s.io/kops/") {
				fill(v.Field(i))
			}
		}
	case reflect.String:
		v.SetString("x")
	case reflect.Bool:
		v.SetBool(true)
	case reflect.Int16, reflect.Int32, reflect.Int64:
		v.SetInt(1)
	}
}

func TestEachUnhonouredFieldIsReported(t *testing.T) {
	full := &kops.InstanceGroup{}
	fill(reflect.ValueOf(&full.Spec).Elem())
	// The accelerators are mapped only where they are the machine type's own.
	full.Spec.MachineType, full.Spec.MixedInstancesPolicy.Instances = "g2-standard-8", []string{"g2-standard-8"}
	full.Spec.GuestAccelerators[0].AcceleratorType = "nvidia-l4"
	// This one value of a field that reaches nodeup is refused on one cloud.
	full.Spec.Containerd.NvidiaGPU = nil
	severities := map[provider.Effect]finding.Severity{provider.EffectError: finding.Error, provider.EffectWarning: finding.Warning, provider.EffectNone: finding.Note}
	for _, driver := range drivers.All() {
		cloud, table := driver.ID(), driver.Traits().Fields
		want, got := map[string]finding.Severity{}, map[string]finding.Severity{}
		for _, r := range table.GroupRows() {
			// kOps drops rootVolumeDeleteOnTermination as it reads the file.
			if severity := severities[r.Handling.Effect]; severity != "" && r.Field != "rootVolumeDeleteOnTermination" {
				want["spec."+r.Field] = severity
			}
		}
		var findings finding.List
		table.Report(&kops.Cluster{}, full, findings.For("InstanceGroup", "full"))
		for _, f := range findings {
			got[f.Field] = f.Severity
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s, -want +got:\n%s", cloud, diff)
		}
	}
}

func TestHarmlessValuesAreNotReported(t *testing.T) {
	var findings finding.List
	aws.Provider{}.Traits().Fields.Report(&kops.Cluster{}, &kops.InstanceGroup{Spec: kops.InstanceGroupSpec{
		CapacityRebalance: new(false), InstanceInterruptionBehavior: new("terminate"), WarmPool: &kops.WarmPoolSpec{MaxSize: new(int64(0))},
		MixedInstancesPolicy: &kops.MixedInstancesPolicySpec{SpotAllocationStrategy: new("price-capacity-optimized")},
	}}, findings.For("InstanceGroup", "quiet"))
	if len(findings) > 0 {
		t.Error(findings)
	}
}

func TestReferenceIsCurrent(t *testing.T) {
	const path = "../../docs/reference/fields.md"
	if *update {
		if err := os.WriteFile(path, []byte(page()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	written, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(written), page()); diff != "" {
		t.Errorf("docs/reference/fields.md is stale. If kOps has new fields, check that they are handled as their parent is; then run hack/update-expected.sh:\n%s", diff)
	}
}

// A cloud's row for a field that is misspelt would be left out of the findings and the page.
func TestEveryRowOfACloudCompletesASharedOne(t *testing.T) {
	for _, driver := range drivers.All() {
		table := driver.Traits().Fields
		for _, pair := range [][2][]provider.Field{{table.Group, table.GroupRows()}, {table.Cluster, table.ClusterRows()}} {
			for _, own := range pair[0] {
				if own.Field != "" && own.Field != provider.NameField && !slices.ContainsFunc(pair[1], func(r provider.Field) bool { return r.Field == own.Field }) {
					t.Errorf("%s: no shared row is for %s", driver.ID(), own.Field)
				}
			}
		}
	}
}

func TestEveryOutputLeadsBackToItsField(t *testing.T) {
	paths := leaves(reflect.TypeFor[v1alpha2.InstanceGroupSpec](), "")
	for _, driver := range drivers.All() {
		table := driver.Traits().Fields
		for _, row := range table.GroupRows() {
			for _, output := range row.Outputs {
				source, _ := table.Source(fieldpath.Split(strings.ReplaceAll(output.Path, "*", "x")))
				blamed := provider.Field{Field: strings.TrimPrefix(strings.ReplaceAll(source.Field, "[*]", ""), "spec.")}
				if !covers(row, blamed.Field) && !covers(blamed, row.Field) || !slices.ContainsFunc(paths, func(path string) bool { return covers(blamed, path) }) {
					t.Errorf("%s: %s of %s leads to %q", driver.ID(), output.Path, row.Field, source.Field)
				}
			}
		}
	}
}
