package input

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// stdinName stands for standard input in findings.
const stdinName = "<stdin>"

func (l *loader) readPaths(ctx context.Context, paths []string, stdin io.Reader) {
	for _, path := range paths {
		path = strings.TrimPrefix(path, "file://")
		switch info, err := os.Stat(path); {
		case l.stopped:
			return
		case path == "-":
			l.readFrom(stdinName, stdin)
		case strings.Contains(path, "://"):
			if data, err := download(ctx, path); err != nil {
				l.unreadable(path, err)
			} else {
				l.readFile(path, data)
			}
		case err == nil && info.IsDir():
			l.readFolder(path)
		default:
			l.readLocal(path)
		}
	}
}

// readFolder reads the spec files directly in the folder, in the order of their names.
func (l *loader) readFolder(folder string) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		l.unreadable(folder, err)
		return
	}
	found := false
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			if inner, _ := os.ReadDir(path); !isHidden(entry) && slices.ContainsFunc(inner, isSpecFile) {
				l.findings = append(l.findings, finding.Finding{
					Severity: finding.Warning, File: path,
					Cause: "a folder inside a folder is not read", Remedy: "Pass it with an -f of its own if its files belong to the input",
				})
			}
		} else if isSpecFile(entry) {
			found = true
			l.readLocal(path)
		}
	}
	if !found {
		l.error(finding.Finding{File: folder, Cause: "the folder holds no .yaml, .yml or .json file"})
	}
}

func isHidden(entry fs.DirEntry) bool {
	return strings.HasPrefix(entry.Name(), ".")
}

func isSpecFile(entry fs.DirEntry) bool {
	name := strings.ToLower(entry.Name())
	return !isHidden(entry) && !strings.HasPrefix(name, "kustomization.") &&
		slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(name))
}

func (l *loader) readLocal(path string) {
	file, err := os.Open(path)
	if err != nil {
		l.unreadable(path, err)
		return
	}
	defer file.Close()
	l.readFrom(path, file)
}

func (l *loader) readFrom(name string, r io.Reader) {
	data, err := io.ReadAll(io.LimitReader(r, maxFileSize+1))
	if err != nil {
		l.unreadable(name, err)
		return
	}
	l.readFile(name, data)
}

func (l *loader) unreadable(name string, err error) {
	if pathError, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathError.Err
	}
	l.error(finding.Finding{File: name, Cause: fmt.Sprintf("cannot read it: %v", err)})
}

// readFile adds the objects in one file's contents.
func (l *loader) readFile(name string, data []byte) {
	l.files = append(l.files, name)
	tooLarge := func(line int, format string, limit int) {
		l.refuse(finding.Finding{File: name, Line: line, Cause: fmt.Sprintf(format, limit), Remedy: "Split the input"})
	}
	if len(data) > maxFileSize {
		tooLarge(0, "the file is larger than the limit of %d MiB", maxFileSize>>20)
		return
	}
	// Bytes that are no character become U+FFFD. That is harmless in a comment, and an error in a value.
	decoded, _, err := transform.Bytes(transform.Chain(unicode.BOMOverride(transform.Nop), unicode.UTF8.NewDecoder()), data)
	if err != nil {
		l.unreadable(name, err)
		return
	}
	text, problem := Tidy(string(decoded))
	if problem != nil {
		l.textError(name, problem)
		return
	}
	if CountEntries(text) > maxEntries {
		tooLarge(0, "the file has more than the limit of %d keys and list items", maxEntries)
		return
	}

	from, found := source{file: name, damaged: !utf8.Valid(data)}, len(l.objects)+len(l.findings)
	defer func() {
		if len(l.objects)+len(l.findings) == found {
			l.empty = append(l.empty, name)
		}
	}()
	for root, problem := range Documents(text, newBudget()) {
		if l.documents++; problem != nil {
			l.textError(name, problem)
		} else if l.documents > maxDocuments {
			tooLarge(root.Line, "the input has more than the limit of %d documents", maxDocuments)
		} else {
			l.readDocument(from, root, metaType{})
		}
		if l.stopped {
			return
		}
	}
}

func newBudget() *Budget {
	return &Budget{Values: maxExpandedNodes, Bytes: maxExpandedSize, Depth: maxDepth}
}

func (l *loader) textError(file string, problem *Problem) {
	f := finding.Finding{File: file, Line: problem.Line}
	switch problem.Limit {
	case LimitDepth:
		f.Cause = fmt.Sprintf("values are nested deeper than the limit of %d levels", maxDepth)
		l.refuse(f)
	case LimitSize:
		f.Cause = fmt.Sprintf("with its aliases written out, the file passes the limit of %d values or %d MiB", maxExpandedNodes, maxExpandedSize>>20)
		f.Remedy = "Use fewer aliases, or split the file"
		l.refuse(f)
	default:
		f.Cause, f.Remedy = problem.Cause, problem.Remedy
		l.error(f)
	}
}
