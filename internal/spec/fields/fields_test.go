package fields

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

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

var update = flag.Bool("update", false, "rewrite docs/fields.md")

func covers(r row, path string) bool { return path == r.path || strings.HasPrefix(path, r.path+".") }

func TestEveryFieldOfAGroupHasOneRow(t *testing.T) {
	for _, path := range leaves(reflect.TypeFor[v1alpha2.InstanceGroupSpec](), "") {
		if rows := slices.DeleteFunc(groupRows(), func(r row) bool { return !covers(r, path) }); len(rows) != 1 {
			t.Errorf("spec.%s has %d rows in the table. Decide what becomes of it on each cloud", path, len(rows))
		}
	}
}

func TestEveryRowNamesAField(t *testing.T) {
	for spec, rows := range map[reflect.Type][]row{
		reflect.TypeFor[v1alpha2.InstanceGroupSpec](): groupRows(), reflect.TypeFor[v1alpha2.ClusterSpec](): clusterRows(),
	} {
		paths := leaves(spec, "")
		for _, r := range rows {
			if !slices.ContainsFunc(paths, func(path string) bool { return covers(r, path) }) {
				t.Errorf("%s has no field %s", spec.Name(), r.path)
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
	severities := map[fate]finding.Severity{fateError: finding.Error, fateWarning: finding.Warning, fateMeaningless: finding.Note}
	for _, cloud := range []kops.CloudProviderID{kops.CloudProviderAWS, kops.CloudProviderGCE} {
		want, got := map[string]finding.Severity{}, map[string]finding.Severity{}
		for _, r := range groupRows() {
			// kOps drops rootVolumeDeleteOnTermination as it reads the file.
			if severity := severities[r.on(cloud).fate]; severity != "" && r.path != "rootVolumeDeleteOnTermination" {
				want["spec."+r.path] = severity
			}
		}
		var findings finding.List
		Report(cloud, full, findings.For("InstanceGroup", "full"))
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
	Report(kops.CloudProviderAWS, &kops.InstanceGroup{Spec: kops.InstanceGroupSpec{
		CapacityRebalance: new(false), InstanceInterruptionBehavior: new("terminate"), WarmPool: &kops.WarmPoolSpec{MaxSize: new(int64(0))},
		MixedInstancesPolicy: &kops.MixedInstancesPolicySpec{SpotAllocationStrategy: new("price-capacity-optimized")},
	}}, findings.For("InstanceGroup", "quiet"))
	if len(findings) > 0 {
		t.Error(findings)
	}
}

func TestReferenceIsCurrent(t *testing.T) {
	const page = "../../../docs/fields.md"
	if *update {
		if err := os.WriteFile(page, []byte(Reference()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	written, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(written), Reference()); diff != "" {
		t.Errorf("docs/fields.md is stale. If kOps has new fields, check that they share their parent's fate; then run hack/update-expected.sh:\n%s", diff)
	}
}
