package cli

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kops-karpenter/kops-karpenter/internal/cli"
)

const repository = "../.."

// filesEndingIn reads the files below some of the repository's paths, by path.
func filesEndingIn(t *testing.T, suffix string, roots ...string) map[string]string {
	t.Helper()
	files := map[string]string{}
	for _, root := range roots {
		err := filepath.WalkDir(filepath.Join(repository, root), func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, suffix) || strings.HasSuffix(path, "_test.go") {
				return err
			}
			data, err := os.ReadFile(path)
			files[path] = string(data)
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	return files
}

func manual(t *testing.T) map[string]string { return filesEndingIn(t, ".md", "README.md", "docs") }

// TestTheManualsCommands parses every command line that the manual shows, and runs those on the example clusters.
func TestTheManualsCommands(t *testing.T) {
	line, ran := regexp.MustCompile(`(?m)^(?:\$ |bin/)?kops-karpenter ([^#|>\\\n]+)`), map[string]bool{}
	work := t.TempDir()
	if err := os.CopyFS(filepath.Join(work, "docs/examples"), os.DirFS(repository+"/docs/examples")); err != nil {
		t.Fatal(err)
	}
	for page, text := range manual(t) {
		for _, block := range regexp.MustCompile("(?s)```(?:sh|console)\n(.*?)```").FindAllStringSubmatch(text, -1) {
			for _, match := range line.FindAllStringSubmatch(block[1], -1) {
				args := strings.Fields(match[1])
				command, rest, err := cli.Commands().Find(args)
				if err == nil && !cli.IsStock(command) {
					err = command.ParseFlags(rest)
				}
				if err == nil && strings.Contains(match[1], "-f docs/examples/") && !ran[strings.Join(args, " ")] {
					ran[strings.Join(args, " ")] = true
					run := exec.Command("kops-karpenter", args...)
					run.Dir = work
					_, err = run.Output()
				}
				if err != nil {
					t.Errorf("%s: %s: %v", page, match[0], err)
				}
			}
		}
	}
	if len(ran) == 0 {
		t.Error("the manual shows no command on the examples")
	}
}

func TestTheManualsLinks(t *testing.T) {
	pages, link := manual(t), regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	anchors := func(text string) (found []string) {
		for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(text, -1) {
			found = append(found, strings.ReplaceAll(regexp.MustCompile(`[^a-z0-9 _-]`).ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
		}
		return found
	}
	linked := map[string]bool{filepath.Join(repository, "README.md"): true}
	for page, text := range pages {
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			target := page
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
				linked[target] = true
			}
			if _, err := os.Stat(target); err != nil || match[2] != "" && !slices.Contains(anchors(pages[target]), match[2]) {
				t.Errorf("%s: the link %s leads nowhere", page, match[0])
			}
		}
	}
	for page := range pages {
		if !linked[page] {
			t.Errorf("no link leads to %s", page)
		}
	}
}

func TestTroubleshootingQuotesRealMessages(t *testing.T) {
	var source strings.Builder
	for _, text := range filesEndingIn(t, ".go", "internal", "pkg", "upup") {
		source.WriteString(text)
	}
	quotes := regexp.MustCompile("(?m)^\\| `([^`]+)` \\|").FindAllStringSubmatch(manual(t)[filepath.Join(repository, "docs/operate/troubleshooting.md")], -1)
	if len(quotes) == 0 {
		t.Fatal("the page quotes no message")
	}
	for _, quote := range quotes {
		if !strings.Contains(source.String(), quote[1]) {
			t.Errorf("no message has %q", quote[1])
		}
	}
}
