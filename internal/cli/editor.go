package cli

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"k8s.io/kops/pkg/commands/commandutils"
	"k8s.io/kubectl/pkg/cmd/util/editor"

	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

const editorHeader = `# Save and quit to store this object. To cancel, empty the file.
# If the object has errors, it opens again with them listed here.
`

// leadingComments matches only comments above the object: further down, a line that starts with # may be part of a script.
var leadingComments = regexp.MustCompile(`\A\x{feff}?(?:#.*(?:\n|\z))*`)

// editSession is one object in the user's editor.
type editSession struct {
	text []byte
	// isNew says that the text is worth storing even if the user leaves it as it is.
	isNew bool
	// save stores the edited object. If its error is a finding.List, the editor opens again.
	save func(*input.Specs) error
}

// edit opens the editor until the text is stored or the user gives up. It never throws away the user's changes.
func (a *app) edit(session editSession) error {
	var (
		text     = session.text
		findings finding.List
		file     string
	)
	keeping := func(err error) error {
		if file != "" {
			fmt.Fprintf(a.errOut, "Your changes are kept in %s\n", file)
		}
		return err
	}
	for {
		saved, savedFile, err := a.launchEditor(append(headerFor(findings), text...))
		if err != nil {
			return keeping(fmt.Errorf("running the editor: %w", err))
		}
		os.Remove(file)
		file = savedFile
		edited := leadingComments.ReplaceAll(saved, nil)

		switch {
		case len(bytes.TrimSpace(edited)) == 0, !session.isNew && bytes.Equal(edited, session.text):
			os.Remove(file)
			fmt.Fprintln(a.errOut, "Edit cancelled: nothing was stored.")
			return nil
		case len(findings) > 0 && bytes.Equal(edited, text):
			return keeping(movedTo(findings, file, bytes.Count(saved[:len(saved)-len(edited)], []byte("\n"))))
		}

		text = edited
		err = session.parseAndSave(text)
		if err == nil {
			os.Remove(file)
			return nil
		}
		if !errors.As(err, &findings) {
			return keeping(err)
		}
		findings = findings.Sorted()
	}
}

// saveUnseen saves the text without an editor. Its findings get no lines, since the user has not seen the text.
func (s editSession) saveUnseen() error {
	err := s.parseAndSave(s.text)
	if findings, ok := errors.AsType[finding.List](err); ok {
		return withoutLines(findings)
	}
	return err
}

func withoutLines(findings finding.List) finding.List {
	bare := slices.Clone(findings)
	for i := range bare {
		bare[i].File, bare[i].Line = "", 0
	}
	return bare
}

func (s editSession) parseAndSave(text []byte) error {
	specs, err := input.Parse("edited", text)
	if err != nil {
		return err
	}
	err = s.save(specs)
	if findings, ok := errors.AsType[finding.List](err); ok {
		return specs.Locate(findings)
	}
	return err
}

func (a *app) launchEditor(text []byte) (saved []byte, file string, err error) {
	// The editor inherits os.Stdout, which Main has pointed at stderr.
	if out, ok := a.out.(*os.File); ok {
		defer func(redirected *os.File) { os.Stdout = redirected }(os.Stdout)
		os.Stdout = out
	}
	return editor.NewDefaultEditor(commandutils.EditorEnvs).LaunchTempFile(programName+"-edit-", ".yaml", bytes.NewReader(text))
}

// headerFor lists the findings as comments, one a line, with the line numbers that hold once the header is in place.
func headerFor(findings finding.List) []byte {
	header := []byte(editorHeader)
	for _, f := range movedTo(findings, "", strings.Count(editorHeader, "\n")+len(findings)) {
		place := ""
		if f.Line > 0 {
			place, f.Line = fmt.Sprintf("line %d: ", f.Line), 0
		}
		header = fmt.Appendf(header, "# %s%s\n", place, strings.Join(strings.Fields(f.String()), " "))
	}
	return header
}

// movedTo returns the findings as they apply to a file that has some lines more at its top.
func movedTo(findings finding.List, file string, lines int) finding.List {
	moved := slices.Clone(findings)
	for i := range moved {
		if moved[i].File = ""; moved[i].Line > 0 {
			moved[i].File, moved[i].Line = file, moved[i].Line+lines
		}
	}
	return moved
}
