package integration

import (
	"errors"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/validation"
	"k8s.io/kops/upup/pkg/fi"
	stock "k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/sim"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
	"github.com/kops-karpenter/kops-karpenter/tests/randomspec"
	"github.com/kops-karpenter/kops-karpenter/upup/pkg/fi/cloudup"
)

// The oracle is kOps itself. Each random group is built once as an ordinary group and once for Karpenter,
// and whatever the template's task holds must be in the NodeClass, in the NodePool or in a finding.

const (
	oracleGroups = 80
	oracleKey    = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl"
)

// twin is the Karpenter side of one group.
type twin struct {
	group       *kops.InstanceGroup
	class, pool *unstructured.Unstructured
	findings    finding.List
}

// spec returns a field of the class, or nil.
func (k twin) spec(path string) any {
	return fieldpath.Lookup(k.class.Object["spec"], fieldpath.Split(path))
}

// has compares a field of the class with a task's, where unset and zero are the same.
func (k twin) has(path string, want any) bool {
	text := func(value any) string {
		v := reflect.Indirect(reflect.ValueOf(value))
		if !v.IsValid() || v.IsZero() {
			return ""
		}
		return fmt.Sprint(v.Interface())
	}
	return text(k.spec(path)) == text(want)
}

// values returns what the pool's In requirement on a key allows.
func (k twin) values(key string) []string {
	requirements, _, _ := unstructured.NestedSlice(k.pool.Object, "spec", "template", "spec", "requirements")
	for _, entry := range requirements {
		if requirement := entry.(map[string]any); requirement["key"] == key && requirement["operator"] == "In" {
			values, _, _ := unstructured.NestedStringSlice(requirement, "values")
			return values
		}
	}
	return nil
}

func (k twin) buysOnly(capacityType string) bool {
	return slices.Equal(k.values("karpenter.sh/capacity-type"), []string{capacityType})
}

// launches reports whether the pool allows the template's machine type. kOps makes one up for a group that names none.
func (k twin) launches(machineType string) bool {
	return k.group.Spec.MachineType == "" || slices.Contains(k.values("node.kubernetes.io/instance-type"), machineType)
}

// reported reports whether there is a finding on a field or below it.
func (k twin) reported(field string) bool {
	return slices.ContainsFunc(k.findings, func(f finding.Finding) bool {
		return strings.HasPrefix(f.Field, field) && (f.Object == "InstanceGroup/"+k.group.Name || strings.HasPrefix(f.Object, "Cluster/"))
	})
}

// runs reports whether the boot script holds nodeup's and each of the group's own.
func (k twin) runs() bool {
	script := (&published.Group{NodeClass: k.class}).Script()
	return strings.Contains(script, "InstanceGroupName") != fi.ValueOf(k.group.Spec.CompressUserData) &&
		!slices.ContainsFunc(k.group.Spec.AdditionalUserData, func(part kops.UserData) bool { return !strings.Contains(script, part.Content) })
}

// runOracle checks random groups on a variant of an example cluster. judge gives a verdict on each field of the task.
func runOracle[T fi.CloudupTask](t *testing.T, cloud randomspec.Cloud, seed uint64, variant *strings.Replacer,
	groupOf func(T) string, judge func(T, twin) map[string]bool,
) {
	example, err := os.ReadFile("../../docs/examples/" + string(cloud) + ".yaml")
	if err != nil {
		t.Fatal(err)
	}
	text, written, generator := variant.Replace(string(example)), map[string]string{}, randomspec.New(cloud, seed)
	for i := range oracleGroups {
		name := fmt.Sprintf("random-%d", i)
		written[name] = generator.Group("shop.example.com", name)
		text += written[name]
	}
	specs, err := input.Parse("random.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	spec := ops.Spec{Cluster: specs.Cluster, InstanceGroups: specs.Groups, SSHPublicKeys: [][]byte{[]byte(oracleKey)}}
	twins := renderTwins(t, &spec)

	checked := 0
	for _, task := range ordinaryTasks(t, spec) {
		template, ok := task.(T)
		if !ok || written[groupOf(template)] == "" {
			continue
		}
		checked++
		verdicts, value := judge(template, twins[groupOf(template)]), reflect.ValueOf(template).Elem()
		for field, held := range value.Fields() {
			if kept, judged := verdicts[field.Name]; !judged {
				t.Fatalf("kOps's %s has a new field, %s", value.Type(), field.Name)
			} else if !kept {
				k := twins[groupOf(template)]
				objects, _ := addon.MarshalObjects([]*unstructured.Unstructured{k.class, k.pool})
				t.Fatalf("%s is %s, which is neither rendered nor reported, for\n%s\n%s",
					field.Name, fi.DebugAsJsonString(held.Interface()), written[k.group.Name], objects)
			}
		}
	}
	if checked < oracleGroups*2/3 {
		t.Errorf("only %d of %d groups were valid both ways", checked, oracleGroups)
	}
}

// renderTwins renders the spec. It first drops the groups that are refused, for which the error is the finding.
func renderTwins(t *testing.T, spec *ops.Spec) map[string]twin {
	result, err := cloudup.Render(t.Context(), *spec)
	if refused := (finding.List{}); errors.As(err, &refused) {
		spec.InstanceGroups = slices.DeleteFunc(spec.InstanceGroups, func(ig *kops.InstanceGroup) bool {
			return slices.ContainsFunc(refused, func(f finding.Finding) bool {
				return f.Severity == finding.Error && f.Object == "InstanceGroup/"+ig.Name
			})
		})
		result, err = cloudup.Render(t.Context(), *spec)
	}
	if err != nil {
		t.Fatal(err)
	}
	twins := map[string]twin{}
	for _, ig := range spec.InstanceGroups {
		k := twin{group: ig, findings: result.Findings}
		for _, object := range result.Objects {
			if object.GetName() == ig.Name && object.GetKind() == api.KindNodePool {
				k.pool = object
			} else if object.GetName() == ig.Name {
				k.class = object
			}
		}
		twins[ig.Name] = k
	}
	return twins
}

// ordinaryTasks returns kOps's own graph for the groups that it takes as ordinary ones.
func ordinaryTasks(t *testing.T, spec ops.Spec) map[string]fi.CloudupTask {
	world, err := sim.Start(t.Context(), drivers.Simulators(), spec)
	if err != nil {
		t.Fatal(err)
	}
	defer world.Close()
	cluster := must(drivers.All().For(world.Cluster)).KopsCluster(world.Cluster)
	for _, ig := range world.InstanceGroups {
		if ig.Spec.Manager != kops.InstanceManagerKarpenter {
			continue
		}
		if ig.Spec.MachineType == "" && ig.Spec.Tenancy == "dedicated" {
			// The mock's default type cannot be dedicated.
			ig.Spec.MachineType = "m5.large"
		}
		// Sizes do not reach a template.
		ig.Spec.Manager, ig.Spec.MinSize, ig.Spec.MaxSize = kops.InstanceManagerCloudGroup, new(int32(2)), new(int32(9))
	}
	groups := slices.DeleteFunc(world.InstanceGroups, func(ig *kops.InstanceGroup) bool {
		return len(validation.CrossValidateInstanceGroup(ig, cluster, nil, false)) > 0
	})
	// With a target that it does not know, kOps builds the graph and leaves it unrun.
	command := &stock.ApplyClusterCmd{
		Cloud: world.Cloud, Clientset: world.Clientset, Cluster: cluster, InstanceGroups: groups, AllowKopsDowngrade: true, TargetName: "none",
	}
	if _, err := command.Run(t.Context()); len(command.TaskMap) == 0 {
		t.Fatal(err)
	}
	return command.TaskMap
}
