//go:build e2e

package e2e

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

// expectTheReadmesPreview checks that the README shows this output. A line "..." there stands for lines that are left out.
func expectTheReadmesPreview(t *testing.T, output string) {
	t.Helper()
	readme, err := os.ReadFile("../../README.md")
	if err != nil {
		t.Fatal(err)
	}
	shown := regexp.MustCompile("(?s)```console\n[^\n]*\n(.*?)```").FindSubmatch(readme)
	if shown == nil {
		t.Fatal("the README shows no preview")
	}
	pattern := strings.ReplaceAll(regexp.QuoteMeta(string(shown[1])), regexp.QuoteMeta("\n...\n"), "\n(?s:.*)")
	if !regexp.MustCompile("^" + pattern + "$").MatchString(output) {
		t.Errorf("the README shows:\n%s\nbut the preview is:\n%s", shown[1], output)
	}
}
