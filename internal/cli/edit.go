package cli

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/commands/commandutils"
	"k8s.io/kops/pkg/kopscodecs"
	"k8s.io/kubectl/pkg/cmd/util/editor"

	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/store"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

const editLong = `Opens the object in $KUBE_EDITOR or $EDITOR, or changes it by --set and --unset. It is checked before it is stored,
and the editor opens again with any errors as comments. The cloud is unchanged until "update cluster".`

// errChangedMeanwhile stops an edit from undoing what someone else stored while the editor was open.
var errChangedMeanwhile = errors.New("the stored object changed while it was being edited; edit it again")

// fieldEdits are the values of --set and --unset.
type fieldEdits struct{ sets, unsets []string }

func (e *fieldEdits) addFlags(cmd *cobra.Command) {
	cmd.Flags().Var((*assignments)(&e.sets), "set", "set fields, as in spec.field=value or metadata.annotations[kops-karpenter/settings].rollout=manual")
	cmd.Flags().StringSliceVar(&e.unsets, "unset", nil, "clear fields, as in spec.field")
	completeFlag(cmd, "set", cobra.NoFileCompletions)
	completeFlag(cmd, "unset", cobra.NoFileCompletions)
}

func (a *app) newEditClusterCommand() *cobra.Command {
	var edits fieldEdits
	cmd := &cobra.Command{
		Use:               "cluster [CLUSTER]",
		Short:             "Change the stored Cluster",
		Long:              editLong,
		Example:           "  kops-karpenter edit cluster shop.example.com --set spec.karpenter.enabled=true",
		ValidArgsFunction: a.completeClusterName,
		RunE: func(cmd *cobra.Command, args []string) error {
			stored, err := a.cluster(cmd.Context(), args)
			if err != nil {
				return err
			}
			cluster := stored.DeepCopy()
			if err := errors.Join(cluster.FillDefaults(), input.Edit(cluster, edits.unsets, edits.sets)); err != nil {
				return err
			}
			return a.editStored(cluster, edits, func(specs *input.Specs) error {
				if specs.Cluster == nil || specs.Cluster.Name != stored.Name || specs.Len() != 1 {
					return notTheObject("Cluster", stored.Name)
				}
				return a.storeChange(cmd.Context(), stored.Name, specs.Findings, func(change *store.Change) error {
					change.Cluster = specs.Cluster
					return unchanged(stored, change.Stored.Cluster)
				})
			})
		},
	}
	edits.addFlags(cmd)
	return cmd
}

func (a *app) newEditInstanceGroupCommand() *cobra.Command {
	var edits fieldEdits
	cmd := &cobra.Command{
		Use:               "instancegroup INSTANCE_GROUP",
		Aliases:           []string{"instancegroups", "ig"},
		Short:             "Change a stored InstanceGroup",
		Long:              editLong,
		Example:           "  kops-karpenter edit instancegroup general --name shop.example.com --set spec.maxSize=40",
		Args:              oneArgument("the name of an instance group"),
		ValidArgsFunction: a.completeGroupName,
		RunE: func(cmd *cobra.Command, args []string) error {
			change, err := a.openChange(cmd.Context(), nil)
			if err != nil {
				return err
			}
			clusterName, stored := change.Stored.Cluster.Name, change.Stored.Group(args[0])
			if stored == nil {
				return fmt.Errorf("instance group %q not found in cluster %s", args[0], clusterName)
			}
			group := stored.DeepCopy()
			if err := input.Edit(group, edits.unsets, edits.sets); err != nil {
				return err
			}
			return a.editStored(group, edits, func(specs *input.Specs) error {
				if !isOneGroup(specs, clusterName) || specs.Groups[0].Name != stored.Name {
					return notTheObject("InstanceGroup", stored.Name)
				}
				return a.storeChange(cmd.Context(), clusterName, specs.Findings, func(change *store.Change) error {
					change.Groups = specs.Groups
					return unchanged(stored, change.Stored.Group(stored.Name))
				})
			})
		},
	}
	edits.addFlags(cmd)
	return cmd
}

// editStored saves the object as --set and --unset have left it, or else as the user leaves it in the editor.
func (a *app) editStored(object runtime.Object, edits fieldEdits, save func(*input.Specs) error) error {
	text, err := kopscodecs.ToVersionedYaml(object)
	if err != nil {
		return err
	}
	session := editSession{text: text, save: save}
	if len(edits.sets)+len(edits.unsets) > 0 {
		return session.saveUnseen()
	}
	return a.edit(session)
}

func isOneGroup(specs *input.Specs, clusterName string) bool {
	return len(specs.Groups) == 1 && specs.Len() == 1 && (specs.ClusterName == clusterName || specs.ClusterName == "")
}

func notTheObject(kind, name string) error {
	var findings finding.List
	findings.For(kind, name).Error("", fmt.Sprintf("the file must hold this %s alone, under its name and in its cluster", kind),
		`Add other objects with "create -f"`)
	return findings
}

func unchanged[T *kops.Cluster | *kops.InstanceGroup](before, now T) error {
	if !equality.Semantic.DeepEqual(before, now) {
		return errChangedMeanwhile
	}
	return nil
}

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
