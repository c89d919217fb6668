package input

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"k8s.io/kops/pkg/kopscodecs"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

type mistake struct {
	name, text string
	want       []string
}

func mistakes(t testing.TB) []mistake {
	const general = "InstanceGroup/general: "
	m := func(name, text string, want ...string) mistake { return mistake{name, text, want} }
	groupVersion := "apiVersion: kops.k8s.io/v1alpha2\nkind: InstanceGroup"
	return []mistake{
		m("keys in the wrong case, all at once", edit("maxSize: 20", "maxsize: 20\n  machinetype: m5.large", "additionalUserData", "additionalUserdata"),
			"f:18: "+general+`spec.maxsize: unknown field. Did you mean "maxSize"?`,
			"f:19: "+general+`spec.machinetype: unknown field. Did you mean "machineType"?`,
			"f:23: "+general+`spec.additionalUserdata: unknown field. Did you mean "additionalUserData"?`),
		m("swapped letters", edit("content:", "contnet:"), "f:24: "+general+`spec.additionalUserData[0].contnet: unknown field. Did you mean "content"?`),
		m("key in JSON", strings.ReplaceAll(toJSON(t, groupDoc), `"maxSize"`, "\n\n\"max_size\""), "f:3: "+general+`spec.max_size: unknown field. Did you mean "maxSize"?`),
		m("key at the wrong depth", edit("maxSize: 20", "maxPods: 20"), `Did you mean "spec.kubelet.maxPods"?`),
		m("unknown top-level key", cleanFile+"extra: 1\n", "f:28: "+general+"extra: unknown field. Remove it"),
		m("mistyped key with an anchor", edit("spec:\n  manager", "sepc: &s\n  manager"), `sepc: unknown field. Did you mean "spec"?`),
		m("v1alpha3 field in v1alpha2", edit("rootVolumeSize: 64", "rootVolume: {size: 64}"), "v1alpha2 has spec.rootVolumeSize, spec.rootVolumeType"),
		m("v1alpha2 field in v1alpha3", edit(groupVersion, "apiVersion: kops.k8s.io/v1alpha3\nkind: InstanceGroup"), "f:19: "+general+"spec.rootVolumeSize: unknown field. That is another API version's spelling: v1alpha3 has spec.rootVolume.size"),
		m("relabelled Cluster", strings.Replace(clusterDoc, "v1alpha2", "v1alpha3", 1),
			`f:6: Cluster/shop.example.com: spec.cloudProvider: expected a mapping, found the text "aws"`, "v1alpha3 has spec.networking.subnets"),
		m("duplicate key", edit("maxSize: 20", "maxSize: 5\n  maxSize: 50"), "f:19: "+general+"spec.maxSize: duplicate key, first set on line 18"),
		m("duplicate key in a map", edit(`note: "x"`, "a: b, a: c"), "spec.nodeLabels[a]: duplicate key"),
		m("duplicate key in a merged map", edit(`note: "x"`, "<<: {a: b, a: c}"), "spec.nodeLabels[a]: duplicate key"),
		m("duplicate key in JSON", `{"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "1",`+"\n"+`"a": "2"}}`, "f:2: ConfigMap: data.a: duplicate key"),
		m("no marker", clusterDoc+groupDoc, "put a line of --- between two objects", "kind: duplicate", "metadata: duplicate", "spec: duplicate"),
		m("duplicate group", cleanFile+"---\n"+groupDoc, "f:32: "+general+"metadata.name: duplicate of the InstanceGroup at f:13"),
		m("manager", edit("Karpenter", "karpenter"), "f:17: "+general+`spec.manager: unknown manager "karpenter". Did you mean "Karpenter"?`),
		m("other manager", edit("Karpenter", "ASG"), "Use one of Karpenter, CloudGroup"),
		m("quoted number", edit("maxSize: 20", `maxSize: "5"`), "f:18: "+general+`spec.maxSize: expected a whole number of at most 32 bits, found the text "5". Remove the quotes`),
		m("huge number", edit("maxSize: 20", "maxSize: 3000000000"), "at most 32 bits, found 3000000000"),
		m("boolean label", edit(`note: "x"`, "gpu: true"), "f:21: "+general+`spec.nodeLabels[gpu]: expected a text, found true. Quote it: "true"`),
		m("version as a number", edit("cloudProvider: aws", "kubernetesVersion: 1.30"), `Quote it: "1.30"`),
		m("text for a list", edit("maxSize: 20", "subnets: a"), `spec.subnets: expected a list, found the text "a"`),
		m("empty list item", edit("maxSize: 20", "subnets:\n  - a\n  -"), "f:20: "+general+"spec.subnets[1]: the list item is empty"),
		m("duration", edit("maxSize: 20", "maxInstanceLifetime: 2d"), "spec.maxInstanceLifetime: expected a duration such as 90s or 48h"),
		m("quantity", edit("maxSize: 20", "mixedInstancesPolicy: {instanceRequirements: {memory: {min: 2GB, max: '1e-999999999'}}}"), "memory.max: the quantity is out of range", "memory.min: expected a quantity"),
		m("tag", edit(`note: "x"`, "note: !Ref x"), `unknown YAML tag "!Ref"`),
		m("template", edit("maxSize: 20", "image: {{ .image }}"), "spec.image: expected a text, found a mapping"),
		m("anchor in another document", edit("name: shop", "name: &name shop", "cluster: shop.example.com", "cluster: *name"), "f:15: the alias *name has no anchor earlier in its document"),
		m("tab", edit("  maxSize", "\tmaxSize"), "Line 18 is indented with a tab"),
		m("no-break space", edit("maxSize: ", "maxSize:\u00a0"), "Line 18 has a no-break space"),
		m("comment in JSON", "// exported\n{\n  \"kind\": \"Cluster\",\n  \"spec\": {}\n}\n", "Line 1 is a comment"),
		m("Markdown", "```yaml\n"+groupDoc+"```\n", "Line 1 is a Markdown fence"),
		m("text after the document", "  "+groupDoc, "more text follows the end of the document"),
		m("errors in two documents", edit("zone: us-east-1a}", "zone: [", "maxSize", "maxsize"), "invalid YAML", "spec.maxsize"),
		m("Latin-1 in a value", edit("é", "\xe9"), "f:20: "+general+"spec.cloudLabels[note]: the text holds bytes that are not valid"),
		m("UTF-16 without a mark", encode(t, unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), cleanFile), "save the file as plain text in UTF-8"),
		m("binary", "PK\x03\x04", "f:1: the file holds the control character U+0003"),
		m("kind", edit("kind: InstanceGroup", "kind: Instancegroup"), `kind: "Instancegroup" is not a kind that a spec file can hold. Did you mean "InstanceGroup"?`),
		m("kind of a list", "apiVersion: v1\nkind: list\nitems:\n"+asItem(groupDoc), `Did you mean "List"?`),
		m("items of a list", "apiVersion: v1\nkind: List\nitem:\n"+asItem(groupDoc), `f:3: List: item: unknown field. Did you mean "items"?`),
		m("API group", edit(groupVersion, "apiVersion: kop.k8s.io/v1alpha2\nkind: InstanceGroup"), "f:10: "+general+`apiVersion: unknown API version "kop.k8s.io/v1alpha2". Did you mean "kops.k8s.io/v1alpha2"?`),
		m("API version", edit(groupVersion, "apiVersion: v1\nkind: InstanceGroup"), "Use one of kops.k8s.io/v1alpha2, kops.k8s.io/v1alpha3"),
		m("apiVersion key", edit(groupVersion, "apiversion: kops.k8s.io/v1alpha2\nkind: InstanceGroup"), `apiversion: unknown field. Did you mean "apiVersion"?`),
		m("marker inside an object", edit("spec:\n  manager", "---\nspec:\n  manager"), "f:17: apiVersion: the field is missing", "f:17: kind: the field is missing"),
		m("no name", edit("  name: general\n", ""), "InstanceGroup: metadata.name: the name is missing"),
		m("name with a slash", edit("name: general", "name: team/general"), `"team/general" cannot be a name`),
		m("conversion", edit("cloudProvider: aws", "cloudProvider: amazon"), "Cluster/shop.example.com: "),
		m("prose", "hello\n", `f:1: expected an object with apiVersion and kind, found the text "hello"`),
		m("empty", "# nothing\n---\n", "f: the input holds no object"),
	}
}

func TestMistakes(t *testing.T) {
	for _, c := range mistakes(t) {
		t.Run(c.name, func(t *testing.T) {
			_, err := Parse("f", []byte(c.text))
			requireFindings(t, err, c.want...)
		})
	}
}

func manyGroups(n int) string {
	var text strings.Builder
	for i := range n {
		fmt.Fprintf(&text, "---\n%s", strings.Replace(groupDoc, "general", fmt.Sprint("group-", i), 1))
	}
	return text.String()
}

func numbered(format string, n int) string {
	entries := make([]string, n)
	for i := range entries {
		entries[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(entries, ", ")
}

// pastTheLimits returns files that each pass one limit, by the text of their finding.
func pastTheLimits() []mistake {
	const head = "apiVersion: v1\nkind: ConfigMap\ndata: "
	laughs := head + "\n  a0: &a0 [x]\n"
	for i := range 12 {
		laughs += fmt.Sprintf("  a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d,", i), 10))
	}
	m := func(name, text, want string) mistake { return mistake{name, text, []string{want}} }
	return []mistake{
		m("size", cleanFile+strings.Repeat("#", maxFileSize), "larger than the limit of 16 MiB"),
		m("groups", manyGroups(MaxGroups+1), "limit of 2000 InstanceGroups"),
		m("entries", head+"["+strings.Repeat("a,", maxFileSize/2-99)+"]", "limit of 500000 keys and list items"),
		m("documents", strings.Repeat("--- ~\n", maxDocuments+1), "limit of 10000 documents"),
		m("objects", strings.Repeat("- {apiVersion: v1, kind: Secret}\n", maxDocuments+1), "limit of 10000 objects"),
		m("nesting", head+strings.Repeat("[", maxDepth+1)+strings.Repeat("]", maxDepth+1), "limit of 100 levels"),
		m("nesting without end", strings.Repeat("[", maxEntries), "limit of 100 levels"),
		m("nesting in JSON", strings.Repeat("[", 9000)+strings.Repeat("]", 9000), "limit of 100 levels"),
		m("alias of itself", head+"&a {<<: *a}", "limit of 100 levels"),
		m("aliases of aliases", laughs, "with its aliases written out"),
		m("values of one object", head+"[&a ["+strings.Repeat("x,", 1000)+"]"+strings.Repeat(", *a", 50)+"]", "the object passes the limit of 50000 values"),
		m("labels", edit(`note: "x"`, numbered("k%d: v", maxLabels)), "spec.nodeLabels: it has 201 entries, and the limit is 200"),
		m("taints", edit("maxSize: 20", "taints: ["+numbered("k%d=v:NoSchedule", 20_000)+"]"), "spec.taints: it has 20000 entries, and the limit is 200"),
		m("aliases of a long text", head+"[&a "+strings.Repeat("x", 1<<20)+strings.Repeat(", *a", 40)+"]", "with its aliases written out"),
	}
}

func TestLimits(t *testing.T) {
	for _, c := range pastTheLimits() {
		t.Run(c.name, func(t *testing.T) {
			_, err := Parse("f", []byte(c.text))
			requireFindings(t, err, c.want...)
		})
	}

	full := manyGroups(MaxGroups)
	if specs, err := Parse("f", []byte(full+strings.Repeat("#", maxFileSize-len(full)))); err != nil || len(specs.Groups) != MaxGroups {
		t.Errorf("a file right at the limits: %v", err)
	}

	_, err := Parse("f", []byte(strings.ReplaceAll(full, "maxSize", "maxsize")))
	if findings, _ := errors.AsType[finding.List](err); len(findings) != maxErrors+1 || !strings.Contains(err.Error(), "stopped after 200 errors") {
		t.Errorf("got %d findings, want %d and one that says so", len(findings), maxErrors)
	}
}

func BenchmarkRefusal(b *testing.B) {
	for _, c := range pastTheLimits() {
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := Parse("f", []byte(c.text)); err == nil {
					b.Fatal("accepted")
				}
			}
		})
	}
}

// FuzzParse wants any file to be refused with findings, or read as objects that kOps can store and we can read back.
func FuzzParse(f *testing.F) {
	for _, text := range untidyFiles(f) {
		f.Add([]byte(text), "spec.rootVolumeSize")
	}
	for _, c := range mistakes(f) {
		f.Add([]byte(c.text), "spec.additionalUserData[0].content.a")
	}
	f.Fuzz(func(t *testing.T, data []byte, field string) {
		specs, err := Parse("f", data)
		if err != nil {
			if findings, _ := errors.AsType[finding.List](err); !findings.HasErrors() {
				t.Fatalf("the error is not a list of findings: %v", err)
			}
			return
		}
		for _, o := range specs.objects {
			if located := specs.Locate(finding.List{{Object: o.id(), Field: field}}); located[0].Line < 1 {
				t.Errorf("%s is on no line", o.id())
			}
			stored, err := kopscodecs.ToVersionedJSON(o.value)
			if err != nil {
				t.Fatalf("%s cannot be stored: %v", o.id(), err)
			}
			if _, err := Parse("stored", stored); err != nil {
				t.Errorf("%s cannot be read back from %s: %v", o.id(), stored, err)
			}
		}
	})
}
