// Package randomspec writes seeded random InstanceGroups for the example clusters, for property tests.
package randomspec

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"
)

// Cloud names an example cluster.
type Cloud string

// The clouds.
const (
	AWS Cloud = "aws"
	GCE Cloud = "gce"
)

// Generator writes groups. The same seed gives the same groups.
type Generator struct {
	cloud Cloud
	rand  *rand.Rand
	// Unruly adds annotations, and now and then a value that kOps, Karpenter or the cloud should refuse.
	Unruly bool
}

// New returns a Generator.
func New(cloud Cloud, seed uint64) *Generator {
	return &Generator{cloud: cloud, rand: rand.New(rand.NewPCG(seed, 0))}
}

// option is one field. Its choices are YAML in which <1-9> is a number, <a|b> one of the words, and <x*70> a long word.
type option struct {
	// percent is the chance that the field is set.
	percent   int
	good, bad []string
}

// Group returns a v1alpha2 Karpenter group of the cluster, as a YAML document that starts with "---".
func (g *Generator) Group(cluster, name string) string {
	spec, class := commonFields, awsClassPatches
	if g.cloud == AWS {
		spec = append(awsFields[:len(awsFields):len(awsFields)], spec...)
	} else {
		spec, class = append(gceFields[:len(gceFields):len(gceFields)], spec...), gceClassPatches
	}
	var text strings.Builder
	fmt.Fprintf(&text, "---\napiVersion: kops.k8s.io/v1alpha2\nkind: InstanceGroup\nmetadata:\n  name: %s\n  labels: {kops.k8s.io/cluster: %s}\n", name, cluster)
	if g.Unruly {
		fmt.Fprintf(&text, "  annotations:\n    kops-karpenter/nodepool: %q\n    kops-karpenter/nodeclass: %q\n    kops-karpenter/settings: %q\n",
			g.patch(poolPatches), g.patch(class), strings.Join(g.draw(settings), "\n"))
	}
	text.WriteString("spec:\n  role: Node\n  manager: Karpenter\n")
	for _, field := range g.draw(spec) {
		text.WriteString("  " + strings.ReplaceAll(field, "\n", "\n  ") + "\n")
	}
	return text.String()
}

// patch takes choices of the form "a.b.c: value", and writes a merge, or sometimes RFC 6902 operations.
func (g *Generator) patch(options []option) string {
	spec := map[string]any{}
	for _, choice := range g.draw(options) {
		path, text, _ := strings.Cut(choice, ": ")
		var value any
		if err := yaml.Unmarshal([]byte(text), &value); err != nil {
			panic(fmt.Sprintf("the choice %q is not YAML: %v", choice, err))
		}
		if strings.HasPrefix(path, "/") {
			return mustMarshal([]any{map[string]any{"op": "add", "path": path, "value": value}})
		}
		parent, steps := spec, strings.Split(path, ".")
		for _, step := range steps[:len(steps)-1] {
			child, ok := parent[step].(map[string]any)
			if !ok {
				child = map[string]any{}
				parent[step] = child
			}
			parent = child
		}
		parent[steps[len(steps)-1]] = value
	}
	return mustMarshal(map[string]any{"spec": spec})
}

func mustMarshal(value any) string {
	data, err := yaml.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(data)
}

var placeholder = regexp.MustCompile(`<(\d+)-(\d+)>|<(.)\*(\d+)>|<([^<>]*\|[^<>]*)>`)

func (g *Generator) draw(options []option) []string {
	const badPercent = 6
	var drawn []string
	for _, o := range options {
		if g.rand.IntN(100) >= o.percent {
			continue
		}
		choices := o.good
		if g.Unruly && len(o.bad) > 0 && g.rand.IntN(100) < badPercent {
			choices = o.bad
		}
		if len(choices) > 0 {
			drawn = append(drawn, placeholder.ReplaceAllStringFunc(choices[g.rand.IntN(len(choices))], g.expand))
		}
	}
	return drawn
}

func (g *Generator) expand(text string) string {
	match := placeholder.FindStringSubmatch(text)
	number := func(i int) int {
		n, _ := strconv.Atoi(match[i]) // The pattern allows only digits.
		return n
	}
	switch {
	case match[1] != "":
		return strconv.Itoa(number(1) + g.rand.IntN(number(2)-number(1)+1))
	case match[3] != "":
		return strings.Repeat(match[3], number(4))
	}
	words := strings.Split(match[5], "|")
	return words[g.rand.IntN(len(words))]
}
