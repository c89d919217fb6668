package cli

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
)

const (
	module = "github.com/kops-karpenter/kops-karpenter/"
	// jsonDirective, in the comment of a type, names a place where users meet it as JSON: a command, an annotation or a stored file.
	// The promise goes by that name, so the type may move or be renamed.
	jsonDirective = "//promise:json "
)

// sourceType is a type as it is declared. The source is read because many of these types are not exported.
type sourceType struct {
	folder string
	file   *ast.File
	expr   ast.Expr
}

// sourceTypes holds the module's types by "folder.Name".
type sourceTypes map[string]sourceType

// jsonPromises lists the fields of every type that has the directive, as in "json diff: groups[].name".
func jsonPromises(t *testing.T) []string {
	all, places := sourceTypes{}, map[string]string{}
	for name, text := range filesEndingIn(t, ".go", "internal", "pkg", "upup") {
		file, err := parser.ParseFile(token.NewFileSet(), name, text, parser.ParseComments|parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		folder := path.Dir(strings.TrimPrefix(filepath.ToSlash(name), repository+"/"))
		for _, declaration := range file.Decls {
			group, ok := declaration.(*ast.GenDecl)
			if !ok || group.Tok != token.TYPE {
				continue
			}
			for _, spec := range group.Specs {
				spec := spec.(*ast.TypeSpec)
				key := folder + "." + spec.Name.Name
				all[key] = sourceType{folder, file, spec.Type}
				for i := 0; group.Doc != nil && i < len(group.Doc.List); i++ {
					if place, ok := strings.CutPrefix(group.Doc.List[i].Text, jsonDirective); ok {
						if places[place] != "" {
							t.Errorf("both %s and %s claim to be the JSON of %s", places[place], key, place)
						}
						places[place] = key
					}
				}
			}
		}
	}

	var promises []string
	for _, place := range slices.Sorted(maps.Keys(places)) {
		root := all[places[place]]
		for _, field := range all.fields(root, root.expr, "") {
			promises = append(promises, fmt.Sprintf("json %s: %s", place, strings.TrimPrefix(field, ".")))
		}
	}
	return promises
}

// fields returns the JSON paths below a type expression that is written in the declaration of in. Other modules' types have none.
func (all sourceTypes) fields(in sourceType, expr ast.Expr, prefix string) (paths []string) {
	var named sourceType
	switch expr := expr.(type) {
	case *ast.StarExpr:
		return all.fields(in, expr.X, prefix)
	case *ast.ArrayType:
		return all.fields(in, expr.Elt, prefix+"[]")
	case *ast.MapType:
		return all.fields(in, expr.Value, prefix+".*")
	case *ast.StructType:
		for _, field := range expr.Fields.List {
			name := ""
			if field.Tag != nil {
				name, _, _ = strings.Cut(reflect.StructTag(strings.Trim(field.Tag.Value, "`")).Get("json"), ",")
			}
			if name == "" && field.Names == nil {
				paths = append(paths, all.fields(in, field.Type, prefix)...)
			} else if name != "" && name != "-" {
				paths = append(append(paths, prefix+"."+name), all.fields(in, field.Type, prefix+"."+name)...)
			}
		}
		return paths
	case *ast.Ident:
		named = all[in.folder+"."+expr.Name]
	case *ast.SelectorExpr:
		for _, spec := range in.file.Imports {
			folder := strings.TrimPrefix(strings.Trim(spec.Path.Value, `"`), module)
			if qualifier := fmt.Sprint(expr.X); spec.Name == nil && path.Base(folder) == qualifier || spec.Name != nil && spec.Name.Name == qualifier {
				named = all[folder+"."+expr.Sel.Name]
			}
		}
	}
	if named.expr == nil {
		return nil
	}
	return all.fields(named, named.expr, prefix)
}
