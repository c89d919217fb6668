package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/validation"
	"k8s.io/kops/pkg/sshcredentials"
	"k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

// Depth says how much of kOps's own validation runs. Each command checks as deeply as its namesake in kOps.
type Depth int

const (
	// AsWritten checks each object alone, so that a cluster can be stored piece by piece.
	AsWritten Depth = iota
	// Populated also fills in kOps's defaults, and checks the groups against the Cluster and the cloud.
	Populated
)

// Check returns all findings on the change. The error is for a check that could not be made.
// As kOps does, it assigns network ranges and the like to a Cluster that is new, or is checked as Populated.
func (c *Change) Check(ctx context.Context, depth Depth) (finding.List, error) {
	ofCluster, err := c.checkCluster(depth)
	findings := merge(merge(c.checkKarpenter(ctx), c.checkObjects(ctx)), ofCluster)
	if err == nil && depth == Populated && !findings.HasErrors() {
		var more finding.List
		more, err = c.checkPopulated(ctx)
		findings = merge(findings, more)
	}
	// The errors are worth more to the user than the news that the cloud is out of reach.
	if findings.HasErrors() {
		return findings, nil
	}
	return findings, err
}

// merge adds the findings on fields that have no error yet. Several checks cover some fields, each in its own words.
func merge(findings, more finding.List) finding.List {
	known := findings
	for _, f := range more {
		if !slices.ContainsFunc(known, func(k finding.Finding) bool {
			return k.Severity == finding.Error && k.Object == f.Object && (k.Cause == f.Cause || (k.Field == f.Field && f.Field != ""))
		}) {
			findings = append(findings, f)
		}
	}
	return findings
}

// checkObjects finds whatever would make the write of an object other than the Cluster fail.
func (c *Change) checkObjects(ctx context.Context) finding.List {
	var findings finding.List
	for _, group := range c.Groups {
		findings = append(findings, input.FromKops(api.KindInstanceGroup, group.Name, validation.ValidateInstanceGroup(group, nil, false))...)
		if old := c.Stored.Group(group.Name); old != nil && api.IsKarpenter(old) != api.IsKarpenter(group) {
			findings.For(api.KindInstanceGroup, group.Name).Error("spec.manager", "the manager of a stored group cannot be changed, as its instances would be left behind",
				`Move the group with "kops-karpenter migrate"`)
		}
	}
	if count := len(c.result().Groups); count > input.MaxGroups && count > len(c.Stored.Groups) {
		findings.For(api.KindCluster, c.result().Cluster.Name).Error("",
			fmt.Sprintf("it would have %d InstanceGroups, more than the limit of %d", count, input.MaxGroups), "Use fewer groups")
	}
	for _, credential := range c.SSHCredentials {
		if _, err := sshcredentials.Fingerprint(strings.TrimSpace(credential.Spec.PublicKey)); err != nil {
			// kOps's error quotes the value, which may be the private key.
			findings.For("SSHCredential", credential.Name).Error("spec.publicKey", "it is not an SSH public key", "Use the contents of a .pub file")
		}
	}
	for _, object := range c.Additional {
		findings = append(findings, input.FromKops(object.GetKind(), object.GetName(), validation.ValidateAdditionalObject(ctx, nil, object))...)
		if strings.HasPrefix(object.GetAPIVersion(), "karpenter.") {
			findings.For(object.GetKind(), object.GetName()).Warning("", "it is stored as an additional object, which is neither checked nor given a bootstrap script",
				`Turn it into an InstanceGroup with "kops-karpenter migrate -f"`)
		}
	}
	return findings
}

// checkCluster finds whatever would make the write of the Cluster fail.
func (c *Change) checkCluster(depth Depth) (finding.List, error) {
	if c.Cluster == nil {
		return nil, nil
	}
	old := c.Stored.Cluster
	check := func(status *kops.ClusterStatus) finding.List {
		return input.FromKops(api.KindCluster, c.Cluster.Name, c.env.Check(c.Cluster, old, status))
	}
	if c.Cluster.GetCloudProvider() == "" {
		var findings finding.List
		findings.For(api.KindCluster, c.Cluster.Name).Error("spec.cloudProvider", "no cloud is set", "Set it, for example to "+strings.Join(c.env.Drivers.IDs(), " or "))
		return findings, nil
	}

	cloud, err := c.Cloud()
	if err != nil {
		return nil, err
	}
	if old == nil || depth == Populated {
		if err := cloudup.PerformAssignments(c.Cluster, c.env.Clientset.VFSContext(), cloud); err != nil {
			return clusterError(c.Cluster, err), nil
		}
	}
	if old == nil {
		return check(nil), nil
	}

	// Some changes to etcd are refused only once its volumes exist. The cloud is asked only about such a change.
	allExist := &kops.ClusterStatus{}
	for _, etcd := range old.Spec.EtcdClusters {
		allExist.EtcdClusters = append(allExist.EtcdClusters, kops.EtcdClusterStatus{Name: etcd.Name})
	}
	if findings := check(nil); len(findings) == len(check(allExist)) {
		return findings, nil
	}
	if c.status, err = cloud.FindClusterStatus(old); err != nil {
		return nil, fmt.Errorf("looking for etcd's volumes: %w", err)
	}
	return check(c.status), nil
}

func clusterError(cluster *kops.Cluster, err error) finding.List {
	var findings finding.List
	findings.For(api.KindCluster, cluster.Name).Error("", err.Error(), "")
	return findings
}

// ErasedAnnotations warns of each annotation of ours that a stored object has and its replacement lacks.
// Their text may hold variables and user data, which it quotes only if showSecrets is set.
func (c *Change) ErasedAnnotations(showSecrets bool) finding.List {
	var findings finding.List
	compare := func(report finding.Reporter, stored, replacement map[string]string) {
		for _, name := range []string{api.NodePoolAnnotation, api.NodeClassAnnotation, api.SettingsAnnotation} {
			if strings.TrimSpace(stored[name]) != "" && strings.TrimSpace(replacement[name]) == "" {
				text := stored[name]
				if !showSecrets {
					text = cmp.Or(strings.Join(fieldpath.ShownLines(text), "\n"), fieldpath.Hidden)
				}
				report.Warning("metadata.annotations["+name+"]", "the stored object has this annotation, and replacing it erases it",
					fmt.Sprintf("To keep it, add it to the file before the next update. It was %q", text))
			}
		}
	}
	if c.Cluster != nil && c.Stored.Cluster != nil {
		compare(findings.For(api.KindCluster, c.Cluster.Name), c.Stored.Cluster.Annotations, c.Cluster.Annotations)
	}
	for _, group := range c.Groups {
		if old := c.Stored.Group(group.Name); old != nil {
			compare(findings.For(api.KindInstanceGroup, group.Name), old.Annotations, group.Annotations)
		}
	}
	return findings
}

// CheckNames refuses the objects that exist and may not be replaced, or do not and may not be created.
func (c *Change) CheckNames(clusterName string, create, replace bool) finding.List {
	var findings finding.List
	check := func(kind, name string, exists bool) {
		if exists && !replace {
			findings.For(kind, name).Error("metadata.name", "it already exists", `Change it with "replace -f"`)
		} else if !exists && !create {
			findings.For(kind, name).Error("metadata.name", "it does not exist", "Add --force to create it")
		}
	}
	noCluster := func(kind, name string) {
		findings.For(kind, name).Error("metadata.labels["+kops.LabelClusterName+"]", fmt.Sprintf("cluster %q not found in the state store", clusterName),
			"Correct the label, or pass the Cluster too")
	}

	if c.Cluster == nil && c.Stored.Cluster == nil {
		for _, group := range c.Groups {
			noCluster("InstanceGroup", group.Name)
		}
		for _, credential := range c.SSHCredentials {
			noCluster("SSHCredential", credential.Name)
		}
		return findings
	}
	if c.Cluster != nil {
		check("Cluster", clusterName, c.Stored.Cluster != nil)
	} else {
		for _, object := range c.Additional {
			findings.For(object.GetKind(), object.GetName()).Error("", "it is not a kOps object, and an additional object is stored only with its Cluster",
				"Pass the Cluster too, or remove the object")
		}
	}
	for _, group := range c.Groups {
		check("InstanceGroup", group.Name, c.Stored.Group(group.Name) != nil)
	}
	return findings
}
