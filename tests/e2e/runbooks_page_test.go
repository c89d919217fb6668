//go:build e2e && long

package e2e

import (
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

// shorterWaits is all that the test adds to the page's commands.
var shorterWaits = map[string][]string{
	"rolling-update": {"--node-interval=0", "--validate-count=1"},
	"reconcile":      {"--control-plane-interval=1s", "--node-interval=0", "--validate-count=1", "--soak=3s"},
	"validate":       {"--interval=1s"},
	"update":         {"--soak=3s"},
}

// runbooks types the commands of docs/operate/runbooks.md, block by block.
type runbooks struct {
	*lab.Lab
	t   *testing.T
	env map[string]string
	// blocks holds, by heading, the blocks that have not run yet.
	blocks    map[string][]string
	heading   string
	variables map[string]string
}

// readRunbooks fails the test at its end if it has left out a block of the page.
func readRunbooks(t *testing.T, l *lab.Lab, env map[string]string) *runbooks {
	page, err := os.ReadFile("../../docs/operate/runbooks.md")
	if err != nil {
		t.Fatal(err)
	}
	r := &runbooks{Lab: l, t: t, env: env, blocks: map[string][]string{}}
	for _, section := range strings.Split(string(page), "\n## ") {
		heading, _, _ := strings.Cut(section, "\n")
		for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(section, -1) {
			r.blocks[heading] = append(r.blocks[heading], block[1])
		}
	}
	t.Cleanup(func() {
		for heading, left := range r.blocks {
			if len(left) > 0 && !t.Failed() {
				t.Errorf("these commands of %q were not run:\n%s", heading, strings.Join(left, ""))
			}
		}
	})
	return r
}

// open turns to a runbook, and gives values to its variables.
func (r *runbooks) open(heading string, variables map[string]string) {
	r.t.Logf("## %s", heading)
	r.heading, r.variables = heading, variables
}

// next runs the runbook's next block. Each command must succeed, and together they must print each text.
func (r *runbooks) next(texts ...string) {
	r.t.Helper()
	blocks := r.blocks[r.heading]
	if len(blocks) == 0 {
		r.t.Fatalf("the page has no further commands under %q", r.heading)
	}
	r.blocks[r.heading] = blocks[1:]
	var output string
	for line := range strings.Lines(blocks[0]) {
		words := strings.Fields(os.Expand(line, func(name string) string {
			if r.variables[name] == "" {
				r.t.Fatalf("the test has no value for $%s", name)
			}
			return r.variables[name]
		}))
		args := slices.Clone(words[1:])
		for _, word := range words {
			args = append(args, shorterWaits[word]...)
		}
		result := r.Exec(lab.Command{Program: lab.Program(words[0]), Args: args, Env: r.env}).Wait().OK()
		r.t.Log(result.Output())
		output += result.Output()
	}
	for _, text := range texts {
		if !strings.Contains(output, text) {
			r.t.Errorf("%q: these commands did not print %q:\n%s", r.heading, text, blocks[0])
		}
	}
}
