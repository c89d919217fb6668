package migrate

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kopscodecs"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/drivers"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/published"
	"github.com/kops-karpenter/kops-karpenter/internal/sim"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

var updateExpected = flag.Bool("update", false, "rewrite the expected results in testdata")

func group(name, spec string) string {
	return fmt.Sprintf("---\n{apiVersion: kops.k8s.io/v1alpha2, kind: InstanceGroup, metadata: {name: %s}, spec: {role: Node, %s}}\n", name, spec)
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// load reads the text after the Cluster and control plane of a cloud, or alone if the cloud is "none".
func load(t *testing.T, cloud, text string) *input.Specs {
	t.Helper()
	if cloud != "none" {
		text = read(t, "testdata", "clusters", cloud+".yaml") + "---\n" + text
	}
	specs, err := input.Parse("input", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return specs
}

type converted struct {
	groups   []*kops.InstanceGroup
	findings finding.List
}

func renderOffline(ctx context.Context, cluster *kops.Cluster, groups []*kops.InstanceGroup) (*ops.RenderResult, error) {
	return sim.Render(ctx, drivers.All(), drivers.Simulators(), ops.Spec{Cluster: cluster, InstanceGroups: groups}, false)
}

func tryConvert(t *testing.T, specs *input.Specs, request Request) (converted, error) {
	request.Cluster, request.Groups, request.Objects = specs.Cluster, specs.Groups, specs.Additional
	request.Drivers, request.Render = drivers.All(), renderOffline
	moves, findings, err := Convert(t.Context(), request)
	result := converted{findings: findings}
	for _, move := range moves {
		result.groups = append(result.groups, move.Group)
	}
	return result, err
}

func convert(t *testing.T, specs *input.Specs, request Request) converted {
	t.Helper()
	result, err := tryConvert(t, specs, request)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// renderAll renders groups as they would be stored, and returns the objects by kind and name.
func renderAll(t *testing.T, specs *input.Specs, groups []*kops.InstanceGroup) map[string]*unstructured.Unstructured {
	t.Helper()
	stored, err := input.Parse("output", []byte(printed(t, groups)))
	if err != nil {
		t.Fatal(err)
	}
	rendered, err := renderOffline(t.Context(), specs.Cluster, append(stored.Groups, specs.Groups[0]))
	if err != nil {
		t.Fatal(err)
	}
	objects := map[string]*unstructured.Unstructured{}
	for _, object := range rendered.Objects {
		objects[published.Key(object)] = object
	}
	return objects
}

func printed(t *testing.T, groups []*kops.InstanceGroup) string {
	t.Helper()
	var text string
	for _, g := range groups {
		data, err := kopscodecs.ToVersionedYaml(g)
		if err != nil {
			t.Fatal(err)
		}
		text += "---\n" + string(data)
	}
	return text
}

// TestConversions converts each testdata/<cloud>-<source>.yaml, and compares the groups and the findings' places with the .out file.
func TestConversions(t *testing.T) {
	files, _ := filepath.Glob("testdata/*.yaml")
	for _, file := range files {
		name := strings.TrimSuffix(filepath.Base(file), ".yaml")
		t.Run(name, func(t *testing.T) {
			cloud, source, _ := strings.Cut(name, "-")
			to := map[string]kops.InstanceManager{"cloudgroups": kops.InstanceManagerKarpenter, "back": kops.InstanceManagerCloudGroup}[source]
			result := convert(t, load(t, cloud, read(t, file)), Request{Choice: ops.Choice{To: to}, Nodes: map[string]int{"busy": 7}})
			var got string
			for _, f := range result.findings {
				got += strings.TrimSpace(fmt.Sprintf("# %s %s %s", f.Severity, f.Object, f.Field)) + "\n"
			}
			t.Log(result.findings)
			got += printed(t, result.groups)
			expected := filepath.Join("testdata", name+".out")
			if *updateExpected {
				if err := os.WriteFile(expected, []byte(got), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			if diff := cmp.Diff(read(t, expected), got); diff != "" {
				t.Errorf("%s is stale; run hack/update-expected.sh (-want +got):\n%s", expected, diff)
			}
		})
	}
}

func handWritten(pool, class string) string {
	return `{apiVersion: karpenter.sh/v1, kind: NodePool, metadata: {name: p}, spec: {` + pool + `}}
---
{apiVersion: karpenter.k8s.aws/v1, kind: EC2NodeClass, metadata: {name: c}, spec: {subnetSelectorTerms: [{id: subnet-01}], securityGroupSelectorTerms: [{id: sg-01}], ` + class + "}}\n"
}

func reshaping(name string, shape ops.Shape, newName string) Request {
	return Request{Choice: ops.Choice{To: kops.InstanceManagerKarpenter, Shape: shape, Names: []string{name}, NewName: newName}, Nodes: map[string]int{name: 3}}
}

// noMigrations is a cloud that cannot migrate.
type noMigrations struct{ cloud.Driver }

func (noMigrations) Migrator() *cloud.Migrator { return nil }

func TestCloudThatCannotMigrate(t *testing.T) {
	specs := load(t, "aws", group("n", ""))
	_, _, err := Convert(t.Context(), Request{
		Cluster: specs.Cluster, Groups: specs.Groups, Choice: ops.Choice{To: kops.InstanceManagerKarpenter}, Drivers: cloud.Registry{noMigrations{drivers.All()[0]}},
	})
	if err == nil || !strings.Contains(err.Error(), "spec.cloudProvider: migrate does not support aws") {
		t.Errorf("got %v", err)
	}
}

func TestRefusalsNameTheUsersField(t *testing.T) {
	const (
		template = "template: {spec: {nodeClassRef: {name: c}, requirements: [], "
		pool     = template + "}}, "
		class    = "amiFamily: Custom, amiSelectorTerms: [{id: ami-01}], "
	)
	toKarpenter := Request{Choice: ops.Choice{To: kops.InstanceManagerKarpenter}}
	for _, tc := range []struct {
		want, cloud, input string
		request            Request
	}{
		{"InstanceGroup/n spec.externalLoadBalancers", "aws", group("n", "image: ami-01, externalLoadBalancers: [{loadBalancerName: lb}]"), toKarpenter},
		{"InstanceGroup/n spec.guestAccelerators", "gce", group("n", "image: a/b, zones: [us-central1-a], guestAccelerators: [{acceleratorCount: 1, acceleratorType: t4}]"), toKarpenter},
		{"InstanceGroup/n metadata.name", "aws", group("n", "") + group("n-karpenter", "manager: Karpenter"), toKarpenter},
		{"InstanceGroup/control-plane spec.role", "aws", "", Request{Choice: ops.Choice{To: kops.InstanceManagerKarpenter, Names: []string{"control-plane"}}}},
		{"InstanceGroup/m metadata.name", "aws", group("n", ""), Request{Choice: ops.Choice{To: kops.InstanceManagerKarpenter, Names: []string{"m"}}}},
		{"InstanceGroup/n spec.machineType", "aws", group("n", "manager: Karpenter"), Request{Choice: ops.Choice{To: kops.InstanceManagerCloudGroup}}},
		{"InstanceGroup/n spec.guestAccelerators", "gce",
			group("n", "image: a/b, zones: [us-central1-a], machineType: g2-standard-8, guestAccelerators: [{acceleratorCount: 2, acceleratorType: nvidia-l4}]"), toKarpenter},
		{"InstanceGroup/n spec.minSize: the group is dynamic already", "aws", group("n", "manager: Karpenter"), reshaping("n", ops.Dynamic, "")},
		{"InstanceGroup/n spec.manager: only a Karpenter group", "aws", group("n", ""), reshaping("n", ops.Static, "")},
		{"InstanceGroup/n spec.manager: Karpenter manages the group already", "aws", group("n", "manager: Karpenter"), reshaping("n", "", "")},
		{"EC2NodeClass/c spec.amiSelectorTerms[1].owner: it must be text, and YAML reads it as a number. Quote it", "aws",
			handWritten(pool, "amiFamily: Custom, amiSelectorTerms: [{id: ami-01}, {name: a, owner: 111122223333}]"), Request{}},
		{"EC2NodeClass/c spec.tags[example.com/live]: it must be text, and YAML reads it as a bool. Quote it", "aws", handWritten(pool, class+"tags: {example.com/live: true}"), Request{}},
		{"NodePool/p spec.template.spec.requirements[0].values[0]: it must be text", "aws",
			handWritten("template: {spec: {nodeClassRef: {name: c}, requirements: [{key: a, operator: Gt, values: [2]}]}}", class), Request{}},
		{"NodePool/p spec.template.spec.nodeClassRef.kind: the kind NodeClass is that of EKS Auto Mode", "none",
			handWritten("template: {spec: {nodeClassRef: {group: eks.amazonaws.com, kind: NodeClass, name: default}}}", class), Request{}},
		{"NodeClass/default kind: the kind NodeClass is that of EKS Auto Mode", "none", "{apiVersion: eks.amazonaws.com/v1, kind: NodeClass, metadata: {name: default}}", Request{}},
		{"NodePool/p metadata.name", "aws", handWritten(pool, class) + group("p", ""), Request{}},
		{"NodePool/p spec.replicas", "aws", handWritten(pool+"replicas: 0", class), Request{}},
		{"NodePool/p spec.replicas", "aws", handWritten(pool+"replicas: many", class), Request{}},
		{"NodePool/p spec.wieght", "aws", handWritten(pool+"wieght: 1", class), Request{}},
		{"NodePool/p spec.template.spec.taints[1].effect", "aws", handWritten(template+"taints: [{key: a, effect: NoSchedule}, {key: b, effect: Soon}]}}", class), Request{}},
		{"EC2NodeClass/c spec.amiSelectorTerms", "none", handWritten(pool, "amiSelectorTerms: [{alias: al2023@latest}]"), Request{}},
		{"EC2NodeClass/c spec.role", "none", handWritten(pool, class+"role: KarpenterNodeRole"), Request{}},
		{"EC2NodeClass/c spec.userData", "none", handWritten(pool, class+`userData: "Content-Type: multipart/mixed; boundary=B\n\n--B\n\ncut off"`), Request{}},
		{"EC2NodeClass/c kind", "gce", handWritten(pool, class), Request{}},
		{"Provisioner/p spec.provider.launchTemplate", "aws", "{apiVersion: karpenter.sh/v1alpha5, kind: Provisioner, metadata: {name: p}, spec: {provider: {launchTemplate: own}}}", Request{}},
	} {
		_, err := tryConvert(t, load(t, tc.cloud, tc.input), tc.request)
		findings, _ := errors.AsType[finding.List](err)
		if !slices.ContainsFunc(findings, func(f finding.Finding) bool {
			return f.Severity == finding.Error && strings.HasPrefix(fmt.Sprintf("%s %s: %s. %s", f.Object, f.Field, f.Cause, f.Remedy), tc.want)
		}) {
			t.Errorf("want an error at %s, got\n%v", tc.want, err)
		}
	}
}
