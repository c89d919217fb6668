package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/kopscodecs"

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
