package input

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kopscodecs"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

const clusterDoc = `apiVersion: kops.k8s.io/v1alpha2
kind: Cluster
metadata:
  name: shop.example.com
spec:
  cloudProvider: aws
  subnets:
  - {name: a, zone: us-east-1a}
`

const groupDoc = `apiVersion: kops.k8s.io/v1alpha2
kind: InstanceGroup
metadata:
  name: general
  labels:
    kops.k8s.io/cluster: shop.example.com
spec:
  manager: Karpenter
  maxSize: 20
  rootVolumeSize: 64
  cloudLabels: {note: "{{ .Secret }} --- ${HOME} é 😀 a/b", since: 2026-01-31}
  nodeLabels: {note: "x", since: 2026-01-31}
  additionalUserData:
  - name: boot.sh
    content: |
      #!/bin/sh
      ---
      # apiVersion: kops/v1alpha2
`

const cleanFile = clusterDoc + "---\n" + groupDoc

func encode(t testing.TB, e encoding.Encoding, text string) string {
	encoded, err := e.NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	return encoded
}

func toJSON(t testing.TB, document string) string {
	data, err := yaml.YAMLToJSON([]byte(document))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func asItem(document string) string {
	return "- " + strings.ReplaceAll(strings.TrimSuffix(document, "\n"), "\n", "\n  ") + "\n"
}

// edit returns the clean file with each old text replaced by the new one that follows it.
func edit(oldNew ...string) string {
	return strings.NewReplacer(oldNew...).Replace(cleanFile)
}

// untidyFiles all mean what cleanFile does.
func untidyFiles(t testing.TB) map[string]string {
	crlf := edit("\n", "\r\n")
	clusterJSON, groupJSON := toJSON(t, clusterDoc), toJSON(t, groupDoc)
	list := "apiVersion: v1\nkind: List\nmetadata: {resourceVersion: ''}\nitems:\n"
	group := func(oldNew ...string) string { return strings.NewReplacer(oldNew...).Replace(groupDoc) }
	return map[string]string{
		"clean":                   cleanFile,
		"CRLF":                    crlf,
		"CR":                      edit("\n", "\r"),
		"BOM":                     "\ufeff" + cleanFile,
		"BOM then marker":         "\ufeff---\n" + cleanFile,
		"BOM in joined files":     "\ufeff" + clusterDoc + "\ufeff---\n\ufeff" + groupDoc,
		"Ctrl-Z":                  crlf + "\x1a",
		"UTF-16LE":                encode(t, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), crlf),
		"UTF-16BE":                encode(t, unicode.UTF16(unicode.BigEndian, unicode.UseBOM), cleanFile),
		"Latin-1 in a comment":    "# caf\xe9\n" + cleanFile,
		"Latin-1 after a BOM":     "\ufeff# caf\xe9\n" + cleanFile,
		"leading marker":          "---\n" + cleanFile,
		"trailing marker":         cleanFile + "---\n",
		"last marker, no newline": cleanFile + "---",
		"adjacent markers":        clusterDoc + "---\n---\n" + groupDoc,
		"marker with a comment":   clusterDoc + "--- # the nodes\n" + groupDoc,
		"marker with a space":     clusterDoc + "--- \n" + groupDoc,
		"marker with a tab":       clusterDoc + "---\t\n" + groupDoc,
		"end markers":             clusterDoc + "...\n---\n" + groupDoc + "...\n",
		"directive":               "%YAML 1.2\n---\n" + cleanFile,
		"comment header":          "# Shop\n\n---\n" + cleanFile,
		"empty documents":         clusterDoc + "---\n\n---\n# nothing\n---\nnull\n---\n{}\n---\n" + groupDoc,
		"groups first":            groupDoc + "---\n" + clusterDoc,
		"JSON with markers":       clusterJSON + "\n---\n" + groupJSON,
		"JSON after markers":      "--- " + clusterJSON + "\n--- " + groupJSON,
		"JSON in a row":           clusterJSON + groupJSON,
		"JSON lines":              clusterJSON + "\n" + groupJSON + "\n",
		"JSON with commas":        clusterJSON + "\n," + groupJSON,
		"JSON array":              "[\n\t" + clusterJSON + ",\n\t" + groupJSON + "\n]",
		"JSON escapes":            clusterJSON + strings.NewReplacer("😀", `\ud83d\ude00`, "a/b", `a\/b`).Replace(groupJSON),
		"JSON List":               `{"apiVersion":"v1","kind":"List","items":[` + clusterJSON + "," + groupJSON + "]}",
		"List":                    list + asItem(clusterDoc) + asItem(groupDoc),
		"List after the Cluster":  clusterDoc + "---\n" + list + asItem(groupDoc),
		"typed list": clusterDoc + "---\napiVersion: kops.k8s.io/v1alpha2\nkind: InstanceGroupList\nitems:\n" +
			asItem(strings.SplitN(groupDoc, "\n", 3)[2]),
		"anchors":            edit("cloudLabels: {", "cloudLabels: &labels {", `nodeLabels: {note: "x", since: 2026-01-31}`, "nodeLabels: {note: x, <<: *labels}"),
		"anchors set aside":  clusterDoc + "---\nx-defaults: &defaults {maxSize: 20, manager: CloudGroup}\n" + group("maxSize: 20", "<<: [*defaults]"),
		"anchors in a List":  list + asItem(strings.Replace(clusterDoc, "name: shop", "name: &name shop", 1)) + asItem(group("shop.example.com", "*name")),
		"old API group":      edit("kops.k8s.io/v1alpha2", "kops/v1alpha2"),
		"v1alpha3 group":     clusterDoc + "---\n" + group("k8s.io/v1alpha2", "k8s.io/v1alpha3", "rootVolumeSize: 64", "rootVolume: {size: 64}"),
		"old group v1alpha3": clusterDoc + "---\n" + group("kops.k8s.io/v1alpha2", "kops/v1alpha3", "rootVolumeSize: 64", "rootVolume: {size: 64}"),
		"no cluster label":   edit("  labels:\n    kops.k8s.io/cluster: shop.example.com\n", ""),
		"exported":           edit("  name: general\n", "  name: general\n  creationTimestamp: null\n") + "status: {}\n",
		"whole float":        edit("maxSize: 20", "maxSize: 20.0"),
	}
}

// requireClean compares with what kOps itself makes of the clean documents.
func requireClean(t *testing.T, specs *Specs, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	if specs.Cluster == nil || len(specs.Groups) != 1 || specs.Len() != 2 {
		t.Fatalf("got %d objects, %d of them groups; want the Cluster and one group", specs.Len(), len(specs.Groups))
	}
	for document, got := range map[string]any{clusterDoc: specs.Cluster, groupDoc: specs.Groups[0]} {
		want, _, err := kopscodecs.Decode([]byte(document), nil)
		if err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("(-want +got):\n%s", diff)
		}
	}
}

func TestUntidyFilesReadLikeCleanOnes(t *testing.T) {
	for name, text := range untidyFiles(t) {
		t.Run(name, func(t *testing.T) {
			specs, err := Parse("f.yaml", []byte(text))
			requireClean(t, specs, err)
		})
	}
}

func writeFiles(t *testing.T, files map[string]string) {
	t.Chdir(t.TempDir())
	for name, text := range files {
		if err := errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestPaths(t *testing.T) {
	writeFiles(t, map[string]string{
		"specs/cluster.YML": clusterDoc, "specs/general.json": toJSON(t, groupDoc), "specs/empty.yaml": "",
		"specs/README.md": "# Shop", "specs/.general.yaml": groupDoc, "specs/kustomization.yaml": "resources: []",
		"specs/old/general.yaml": groupDoc, "docs/README.md": "",
	})
	for _, paths := range [][]string{{"specs"}, {"specs/general.json", "file://specs/cluster.YML"}, {"specs/cluster.YML", "-"}} {
		specs, err := Load(t.Context(), paths, strings.NewReader(groupDoc))
		requireClean(t, specs, err)
		if warned := strings.Contains(specs.Findings.Error(), "warning: specs/old: a folder inside"); warned != (len(paths) == 1) {
			t.Errorf("%s: findings are %q", paths, specs.Findings)
		}
	}

	_, err := Load(t.Context(), []string{"missing.yaml", "docs", "specs/general.json", "specs/old"}, nil)
	requireFindings(t, err,
		"error: docs: the folder holds no .yaml",
		"error: missing.yaml: cannot read it: no such file",
		"error: specs/old/general.yaml:4: InstanceGroup/general: metadata.name: duplicate of the InstanceGroup at specs/general.json:1")
}

// requireFindings wants one finding for each text, in order, that contains it.
func requireFindings(t *testing.T, err error, want ...string) {
	t.Helper()
	findings, _ := errors.AsType[finding.List](err)
	if len(findings) != len(want) {
		t.Fatalf("got:\n%v\nwant %d findings: %q", err, len(want), want)
	}
	for i, f := range findings {
		if !strings.Contains(f.String(), want[i]) {
			t.Errorf("got  %s\nwant %s", f, want[i])
		}
	}
}

func TestSeveralClusters(t *testing.T) {
	both := cleanFile + "---\n" + edit("shop.", "blog.")
	all, err := LoadAll(t.Context(), []string{"-"}, strings.NewReader(both))
	if err != nil {
		t.Fatal(err)
	}
	if len(all) != 2 || all[1].Cluster.Name != "blog.example.com" || len(all[0].Groups) != 1 || len(all[1].Groups) != 1 {
		t.Errorf("got %+v, want two clusters of one group each", all)
	}

	_, err = Parse("f", []byte(both))
	requireFindings(t, err, "f:32: Cluster/blog.example.com: metadata.name: the input already holds", `f:43: InstanceGroup/general: metadata.labels[kops.k8s.io/cluster]: it names cluster "blog`)

	_, err = LoadAll(t.Context(), []string{"-"}, strings.NewReader(untidyFiles(t)["no cluster label"]))
	requireFindings(t, err, "<stdin>:12: InstanceGroup/general: metadata.labels[kops.k8s.io/cluster]: the label is missing")

	_, err = LoadAll(t.Context(), []string{"-"}, strings.NewReader(both+"---\n{apiVersion: v1, kind: ConfigMap}"))
	requireFindings(t, err, "Pass it with the objects of exactly one cluster")
}

func TestOtherObjectsReadAsKubectlWould(t *testing.T) {
	const other = `apiVersion: cluster.x-k8s.io/v1beta1
kind: Cluster
metadata: {name: shop.example.com}
spec: {a: yes, b: "yes", c: 0755, d: 1.5, e: 2026-01-31, f: [1, null, {g: ~}], h: 1_000}
`
	specs, err := Parse("f", []byte(cleanFile+"---\n"+other))
	if err != nil {
		t.Fatal(err)
	}
	want, _, err := kopscodecs.Decode([]byte(other), nil)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, specs.Additional[0]); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestWordsThatOldYAMLTakesForBooleans(t *testing.T) {
	specs, err := Parse("f", []byte(edit("maxSize: 20", "subnets: [n]\n  autoscale: no", `note: "x"`, "on: off")))
	if err != nil {
		t.Fatal(err)
	}
	if spec := specs.Groups[0].Spec; spec.Subnets[0] != "n" || *spec.Autoscale || spec.NodeLabels["on"] != "off" {
		t.Errorf("got subnets %q, autoscale %v, labels %q", spec.Subnets, *spec.Autoscale, spec.NodeLabels)
	}
}

func TestFieldThatKopsDrops(t *testing.T) {
	specs, err := Parse("f", []byte(edit("maxSize: 20", "rootVolumeDeleteOnTermination: false")))
	if err != nil {
		t.Fatal(err)
	}
	requireFindings(t, specs.Findings, "warning: f:18: InstanceGroup/general: spec.rootVolumeDeleteOnTermination")
}

func TestGCPNetworkingInV1alpha2(t *testing.T) {
	specs, err := Parse("f", []byte(edit("cloudProvider: aws", "networking: {gcp: {}}")))
	if err != nil || specs.Cluster.Spec.Networking.GCP == nil {
		t.Fatalf("it was not read: %v", err)
	}
	requireFindings(t, specs.Findings, "note: f:6: Cluster/shop.example.com: spec.networking.gcp: it is read as spec.networking.gce")
}

func TestLocate(t *testing.T) {
	v3 := strings.NewReplacer("general", "new", "k8s.io/v1alpha2", "k8s.io/v1alpha3", "rootVolumeSize: 64", "rootVolume:\n    size: 64",
		"  labels:", "  annotations:\n    kops-karpenter/nodepool: |\n      spec:\n        weight: 500\n  labels:").Replace(groupDoc)
	specs, err := Parse("f", []byte(cleanFile+"---\n"+v3))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ object, field, want string }{
		{"InstanceGroup/general", "spec.maxSize", "f:18 spec.maxSize"},
		{"InstanceGroup/general", "spec.minSize", "f:16 spec.minSize"},
		{"InstanceGroup/general", "", "f:10 "},
		{"InstanceGroup/general", "spec.rootVolume.size", "f:19 spec.rootVolumeSize"},
		{"InstanceGroup/general", "spec.additionalUserData[0].content", "f:24 spec.additionalUserData[0].content"},
		{"InstanceGroup/general", "spec.additionalUserData[boot.sh]", "f:23 spec.additionalUserData[boot.sh]"},
		{"InstanceGroup/general", "metadata.labels.kops.k8s.io/cluster", "f:15 metadata.labels.kops.k8s.io/cluster"},
		{"InstanceGroup/new", "spec.rootVolumeSize", "f:43 spec.rootVolume.size"},
		{"InstanceGroup/new", "spec.externalLoadBalancers[1].targetGroupArn", "f:39 spec.externalLoadBalancers[1].targetGroupARN"},
		{"InstanceGroup/new", "metadata.annotations[kops-karpenter/nodepool].spec.weight", "f:36 metadata.annotations[kops-karpenter/nodepool].spec.weight"},
		{"Cluster/shop.example.com", "spec.networking.subnets[0].cidr", "f:8 spec.subnets[0].cidr"},
		{"InstanceGroup/stored", "spec.maxSize", ":0 spec.maxSize"},
	} {
		f := specs.Locate(finding.List{{Object: c.object, Field: c.field}})[0]
		if got := fmt.Sprintf("%s:%d %s", f.File, f.Line, f.Field); got != c.want {
			t.Errorf("%s %s: got %q, want %q", c.object, c.field, got, c.want)
		}
	}
}

func TestMovedFieldsExist(t *testing.T) {
	for kind, list := range moves {
		for _, m := range list {
			for version, path := range map[string]string{v1alpha2: m.old, v1alpha3: m.new} {
				field := goType(kops.GroupName, version, kind)
				for name := range strings.SplitSeq(path, ".") {
					field = fieldsOf(field)[name]
				}
				if field == nil {
					t.Errorf("%s %s has no %s", version, kind, path)
				}
			}
		}
	}
}

func TestAnEmptyFileIsNamed(t *testing.T) {
	writeFiles(t, map[string]string{"specs/a.yaml": edit(), "specs/b.yaml": "# nothing\n"})
	specs, err := Load(t.Context(), []string{"specs"}, nil)
	if err != nil || !strings.Contains(specs.Findings.Error(), "b.yaml: the file holds no object") {
		t.Errorf("got %v and %v", specs, err)
	}
}
