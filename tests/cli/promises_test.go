package cli

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kops-karpenter/kops-karpenter/internal/cli"
)

// TestPromisesAreKept fails when a command, a flag or a JSON field is gone, or a flag has another type.
func TestPromisesAreKept(t *testing.T) {
	current := append(flagPromises(cli.Commands()), jsonPromises(t)...)
	slices.Sort(current)
	current = slices.Compact(current)

	for promise := range strings.Lines(expected(t, "promised.txt", strings.Join(current, "\n")+"\n")) {
		if promise = strings.TrimSpace(promise); !slices.Contains(current, promise) {
			t.Errorf("gone or changed: %s", promise)
		}
	}
	if t.Failed() {
		t.Log("If users are to lose these, run hack/update-reference.sh and say so in the release notes.")
	}
}

func flagPromises(root *cobra.Command) []string {
	var promises []string
	for _, cmd := range slices.DeleteFunc(commands(root), cli.IsStock) {
		promises = append(promises, "command "+cmd.CommandPath())
		for _, alias := range cmd.Aliases {
			promises = append(promises, "command "+cmd.Parent().CommandPath()+" "+alias)
		}
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			promises = append(promises, fmt.Sprintf("flag %s --%s %s", cmd.CommandPath(), f.Name, f.Value.Type()))
			if f.Shorthand != "" {
				promises = append(promises, fmt.Sprintf("flag %s -%s", cmd.CommandPath(), f.Shorthand))
			}
		})
	}
	return promises
}

// A program outside the module could not name an internal type.
func TestNoPublicTypeExposesAnInternalOne(t *testing.T) {
	for name, text := range filesEndingIn(t, ".go", "pkg", "upup") {
		file, err := parser.ParseFile(token.NewFileSet(), name, text, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		internal := map[string]bool{}
		for _, imported := range file.Imports {
			if folder := strings.Trim(imported.Path.Value, `"`); strings.HasPrefix(folder, module+"internal/") {
				internal[cmp.Or(imported.Name, ast.NewIdent(path.Base(folder))).Name] = true
			}
		}
		if !ast.FileExports(file) {
			continue
		}
		ast.Inspect(file, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.FuncDecl:
				node.Body = nil
				return node.Recv == nil || ast.IsExported(strings.TrimPrefix(types.ExprString(node.Recv.List[0].Type), "*"))
			case *ast.ValueSpec:
				node.Values = nil
			case *ast.SelectorExpr:
				if internal[types.ExprString(node.X)] {
					t.Errorf("%s exposes %s", name, types.ExprString(node))
				}
			}
			return true
		})
	}
}
