package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/tools/txtar"
)

const released = `
-- go.mod --
module example.com/m
go 1.27
-- upup/door/door.go --
package door
import ("io"; "example.com/m/internal/plan"; "example.com/m/pkg/provider")
type Plan = plan.Plan
type Options struct { Name string; secret int }
const Label = "group"
func Apply(out io.Writer, p provider.Provider) (*Plan, error) { return nil, nil }
func First[T any](list []T) T { return list[0] }
-- pkg/provider/provider.go --
package provider
type Provider interface { Name() string }
-- internal/plan/plan.go --
package plan
type Plan struct { Groups []Group }
func (*Plan) HasChanges() bool { return false }
type Group struct { Stranded bool }
func New() {}
`

func TestChanges(t *testing.T) {
	module := func(t *testing.T, text string) string {
		dir := t.TempDir()
		files, err := txtar.FS(txtar.Parse([]byte(text)))
		if err == nil {
			err = os.CopyFS(dir, files)
		}
		if err != nil {
			t.Fatal(err)
		}
		return dir
	}
	file := filepath.Join(t.TempDir(), "released.txt")
	if err := run(module(t, released), file, true); err != nil {
		t.Fatal(err)
	}

	for _, c := range []struct{ name, old, new, want string }{
		{"a moved internal package", "internal/plan", "internal/update/plan", ""},
		{"a renamed internal type", "Group }\nfunc (*Plan) HasChanges() bool { return false }\ntype Group", "Row }\nfunc (*Plan) HasChanges() bool { return false }\ntype Row", ""},
		{"an internal function", "func New()", "func New(int)", ""},
		{"a new field", "Name string;", "Name, Zone string;", ""},
		{"an unexported field", "secret int", "hidden string", ""},
		{"a changed signature", "out io.Writer", "out io.Reader", "Door_Apply: changed"},
		{"a method added to an interface", "Name() string }", "Name() string; ID() string }", "Provider_Provider.ID: added"},
		{"a removed function", "func First", "func first", "Door_First: removed"},
		{"a constant's value", `"group"`, `"pool"`, "Door_Label: value changed"},
		{"a struct that can no longer be compared", "secret int", "secret []int", "Door_Options: old is comparable"},
		{"a moved public package", "pkg/provider", "pkg/cloud/provider", "Provider: value changed"},
		{"a method behind an alias", "HasChanges()", "Changed()", "HasChanges: removed"},
		{"a field two types behind an alias", "Stranded", "Orphaned", "plan_Group.Stranded: removed"},
	} {
		t.Run(c.name, func(t *testing.T) {
			if !strings.Contains(released, c.old) {
				t.Fatalf("the module does not hold %q", c.old)
			}
			err := run(module(t, strings.ReplaceAll(released, c.old, c.new)), file, false)
			if (err != nil) != (c.want != "") || err != nil && !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want %q", err, c.want)
			}
		})
	}
}
