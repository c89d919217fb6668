package cli

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kops-karpenter/kops-karpenter/internal/cli"
)

var (
	// libraryFolders hold the packages that other modules can import.
	libraryFolders = []string{"pkg", "upup"}
	// jsonFolders hold the types that -o json prints, that annotations are read into, and that the state store keeps.
	jsonFolders = []string{"pkg/finding", "internal/cli", "internal/ops/fleet", "internal/update/plan", "internal/state/published", "internal/spec/settings"}
)

// TestPromisesAreKept fails when something that users may rely on is gone, or has another type.
func TestPromisesAreKept(t *testing.T) {
	current := flagPromises(cli.Commands())
	forEachFile(t, libraryFolders, func(folder string, file *ast.File) { current = append(current, apiPromises(folder, file)...) })
	forEachFile(t, jsonFolders, func(folder string, file *ast.File) { current = append(current, jsonPromises(folder, file)...) })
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

func forEachFile(t *testing.T, folders []string, visit func(folder string, file *ast.File)) {
	checkout := os.DirFS("../..")
	for _, folder := range folders {
		err := fs.WalkDir(checkout, folder, func(name string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.Name() == "testdata" || entry.Name() == "internal":
				return fs.SkipDir
			case path.Ext(name) != ".go" || strings.HasSuffix(name, "_test.go"):
				return nil
			}
			file, err := parser.ParseFile(token.NewFileSet(), "../../"+name, nil, parser.SkipObjectResolution)
			if err == nil {
				visit(path.Dir(name), file)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}

func apiPromises(folder string, file *ast.File) []string {
	var promises []string
	add := func(owner string, name *ast.Ident, kind ast.Expr) {
		if name.IsExported() && (owner == "" || ast.IsExported(owner)) {
			promises = append(promises, strings.TrimSpace(fmt.Sprintf("go %s %s %s", folder, strings.TrimPrefix(owner+"."+name.Name, "."), describe(kind))))
		}
	}
	addMembers := func(owner string, members *ast.FieldList) {
		for _, member := range members.List {
			for _, name := range member.Names {
				add(owner, name, member.Type)
			}
			if member.Names == nil {
				add(owner, ast.NewIdent("Embeds"), member.Type)
			}
		}
	}
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			owner := ""
			if node.Recv != nil {
				owner = strings.TrimPrefix(types.ExprString(node.Recv.List[0].Type), "*")
			}
			add(owner, node.Name, node.Type)
		case *ast.ValueSpec:
			for _, name := range node.Names {
				add("", name, node.Type)
			}
		case *ast.TypeSpec:
			add("", node.Name, node.Type)
			switch kind := node.Type.(type) {
			case *ast.StructType:
				addMembers(node.Name.Name, kind.Fields)
			case *ast.InterfaceType:
				addMembers(node.Name.Name, kind.Methods)
			}
		default:
			return true
		}
		return false
	})
	return promises
}

// describe spells a type without what may change freely: the names of parameters, and members, which have lines of their own.
func describe(kind ast.Expr) string {
	list := func(fields *ast.FieldList) string {
		var kinds []string
		if fields != nil {
			for _, field := range fields.List {
				kinds = append(kinds, slices.Repeat([]string{describe(field.Type)}, max(len(field.Names), 1))...)
			}
		}
		return "(" + strings.Join(kinds, ", ") + ")"
	}
	switch kind := kind.(type) {
	case nil:
		return ""
	case *ast.StructType:
		return "struct"
	case *ast.InterfaceType:
		return "interface"
	case *ast.FuncType:
		return "func" + list(kind.Params) + " " + list(kind.Results)
	}
	return types.ExprString(kind)
}

func jsonPromises(folder string, file *ast.File) []string {
	var promises []string
	owner := ""
	ast.Inspect(file, func(node ast.Node) bool {
		switch node := node.(type) {
		case *ast.FuncDecl:
			owner = node.Name.Name
		case *ast.TypeSpec:
			owner = node.Name.Name
		case *ast.Field:
			if node.Tag == nil {
				break
			}
			if name, _, _ := strings.Cut(reflect.StructTag(strings.Trim(node.Tag.Value, "`")).Get("json"), ","); name != "" && name != "-" {
				promises = append(promises, fmt.Sprintf("json %s %s %s", folder, owner, name))
			}
		}
		return true
	})
	return promises
}
