// Command apidiff fails when a module's exported Go API is not compatible with the released one.
//
//	apidiff [-write] MODULE_DIR RELEASED_FILE
//
// The released API is a committed file, so the check needs neither git history nor a second build.
package main

import (
	"errors"
	"flag"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"log"
	"os"
	"strings"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

func main() {
	log.SetFlags(0)
	write := flag.Bool("write", false, "record the module's API as the released one")
	if flag.Parse(); flag.NArg() != 2 {
		log.Fatal("usage: apidiff [-write] MODULE_DIR RELEASED_FILE")
	}
	if err := run(flag.Arg(0), flag.Arg(1), *write); err != nil {
		log.Fatal(err)
	}
}

func run(dir, releasedFile string, write bool) error {
	current, err := describeModule(dir)
	if err != nil {
		return err
	}
	if write {
		return os.WriteFile(releasedFile, current, 0o644)
	}
	released, err := os.ReadFile(releasedFile)
	if err != nil {
		return err
	}
	before, err := typeCheck(dir, released)
	if err != nil {
		return fmt.Errorf("reading %s: %w", releasedFile, err)
	}
	after, err := typeCheck(dir, current)
	if err != nil {
		return fmt.Errorf("reading the current API: %w", err)
	}

	var breaks []string
	for _, change := range apidiff.Changes(before, after).Changes {
		if change.Compatible {
			fmt.Println(change.Message)
		} else {
			breaks = append(breaks, change.Message)
		}
	}
	if len(breaks) > 0 {
		return fmt.Errorf("these changes break programs that use the released API:\n  %s", strings.Join(breaks, "\n  "))
	}
	fmt.Println("ok: the Go API is compatible with the released one")
	return nil
}

// load returns the types of some packages, as the module in dir builds them.
func load(dir string, patterns ...string) ([]*packages.Package, error) {
	loaded, err := packages.Load(&packages.Config{Dir: dir, Mode: packages.NeedName | packages.NeedTypes | packages.NeedModule}, patterns...)
	if err == nil && packages.PrintErrors(loaded) > 0 {
		err = errors.New("some packages do not build")
	}
	return loaded, err
}

// imports is a types.Importer for packages that are loaded already.
type imports map[string]*types.Package

func (i imports) Import(path string) (*types.Package, error) { return i[path], nil }

// typeCheck turns the result of describeModule into a package.
func typeCheck(dir string, source []byte) (*types.Package, error) {
	fset := token.NewFileSet()
	file, err := parser.ParseFile(fset, "", source, parser.SkipObjectResolution)
	if err != nil {
		return nil, err
	}
	paths := []string{"unsafe"} // An empty list would load the package in dir.
	for _, spec := range file.Imports {
		paths = append(paths, strings.Trim(spec.Path.Value, `"`))
	}
	loaded, err := load(dir, paths...)
	if err != nil {
		return nil, err
	}
	importer := imports{}
	for _, p := range loaded {
		importer[p.PkgPath] = p.Types
	}
	return (&types.Config{Importer: importer, IgnoreFuncBodies: true}).Check("api", fset, []*ast.File{file}, nil)
}
