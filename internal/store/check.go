package store

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/pkg/apis/kops/validation"
	"k8s.io/kops/pkg/assets"
	"k8s.io/kops/pkg/sshcredentials"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
	"github.com/kops-karpenter/kops-karpenter/internal/input"
	"github.com/kops-karpenter/kops-karpenter/internal/progress"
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

// checkKarpenter renders the cluster offline, as it will be stored, and returns what bears on the change.
func (c *Change) checkKarpenter(ctx context.Context) finding.List {
	changed := map[string]bool{}
	if c.Cluster != nil {
		changed[api.KindCluster+"/"+c.Cluster.Name] = true
	}
	for _, group := range c.Groups {
		changed[api.KindInstanceGroup+"/"+group.Name] = true
	}
	if len(changed) == 0 || c.env.Validate == nil {
		return nil
	}

	after := c.validate(ctx, c.result())
	var before finding.List
	if c.Stored.Cluster != nil && slices.ContainsFunc(after, func(f finding.Finding) bool { return !changed[f.Object] }) {
		before = c.validate(ctx, c.Stored)
	}

	var findings finding.List
	for _, f := range after {
		if !changed[f.Object] && slices.Contains(before, f) {
			if f.Severity != finding.Error {
				continue
			}
			// Were an old error elsewhere to stop the change, two broken objects could not be corrected one by one.
			f.Severity = finding.Warning
			f.Cause += " (this is stored already, and stops the next update)"
		}
		findings = append(findings, f)
	}
	return findings
}

// validate adds placeholders for the groups that kOps needs and that are not stored yet: those that run etcd, and one of nodes.
func (c *Change) validate(ctx context.Context, stored Stored) finding.List {
	whole, placeholders := stored, map[string]bool{}
	add := func(name string, role kops.InstanceGroupRole) {
		whole.Groups = append(slices.Clip(whole.Groups), placeholder(stored.Cluster, c.env.Drivers.Profile(stored.Cluster), name, role))
		placeholders[api.KindInstanceGroup+"/"+name] = true
	}
	for _, etcd := range stored.Cluster.Spec.EtcdClusters {
		for _, member := range etcd.Members {
			if name := fi.ValueOf(member.InstanceGroup); name != "" && whole.Group(name) == nil {
				add(name, kops.InstanceGroupRoleControlPlane)
			}
		}
	}
	if !slices.ContainsFunc(stored.Groups, func(g *kops.InstanceGroup) bool { return !g.IsControlPlane() }) {
		add("placeholder", kops.InstanceGroupRoleNode)
	}
	return slices.DeleteFunc(c.env.Validate(ctx, whole), func(f finding.Finding) bool { return placeholders[f.Object] })
}

func placeholder(cluster *kops.Cluster, traits cloud.Profile, name string, role kops.InstanceGroupRole) *kops.InstanceGroup {
	group := &kops.InstanceGroup{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{kops.LabelClusterName: cluster.Name}},
		Spec:       kops.InstanceGroupSpec{Role: role, Image: traits.Image, MachineType: traits.MachineType},
	}
	subnets := cluster.Spec.Networking.Subnets
	if len(subnets) == 0 {
		return group
	}
	subnet := subnets[max(0, slices.IndexFunc(subnets, func(s kops.ClusterSubnetSpec) bool { return s.Type != kops.SubnetTypeUtility }))]
	group.Spec.Subnets = []string{subnet.Name}
	if traits.RegionalSubnets {
		group.Spec.Zones = []string{subnet.Region + traits.ZoneSuffix}
	}
	return group
}

// PopulatedCluster returns the resulting Cluster with all of kOps's defaults, in a form that kOps's own code takes.
func (c *Change) PopulatedCluster(ctx context.Context) (*kops.Cluster, error) {
	cloud, err := c.Cloud()
	if err != nil {
		return nil, err
	}
	result, vfsContext := c.result(), c.env.Clientset.VFSContext()
	cluster := result.Cluster.DeepCopy()
	if driver, err := c.env.Drivers.For(cluster); err == nil {
		cluster = driver.KopsCluster(cluster)
	}
	if err := cloudup.PerformAssignments(cluster, vfsContext, cloud); err != nil {
		return nil, err
	}
	return cloudup.PopulateClusterSpec(ctx, c.env.Clientset, cluster, result.Groups, cloud, assets.NewAssetBuilder(vfsContext, cluster.Spec.Assets, false))
}

// checkPopulated checks the changed groups against the Cluster and the cloud, or all groups if the Cluster changes.
func (c *Change) checkPopulated(ctx context.Context) (finding.List, error) {
	cloud, err := c.Cloud()
	if err != nil {
		return nil, err
	}
	result := c.result()
	cluster, err := c.PopulatedCluster(ctx)
	if err != nil {
		return clusterError(result.Cluster, err), nil
	}

	var findings finding.List
	groups := c.Groups
	if c.Cluster != nil {
		findings, groups = input.FromKops(api.KindCluster, cluster.Name, validation.ValidateCluster(cluster, true, c.env.Clientset.VFSContext())), result.Groups
	}
	var channel *kops.Channel
	if slices.ContainsFunc(groups, func(g *kops.InstanceGroup) bool { return g.Spec.Image == "" }) {
		if channel, err = cloudup.ChannelForCluster(c.env.Clientset.VFSContext(), cluster); err != nil {
			progress.Say(ctx, "warning: reading the channel for default images: %v", err)
		}
	}

	for _, group := range groups {
		report := findings.For(api.KindInstanceGroup, group.Name)
		if api.IsKarpenter(group) {
			c.checkMachineTypes(ctx, report, group)
			continue
		}
		populated, err := cloudup.PopulateInstanceGroupSpec(cluster, group, cloud, channel)
		if err != nil {
			report.Error("", err.Error(), "")
			continue
		}
		findings = append(findings, input.FromKops(api.KindInstanceGroup, group.Name, validation.CrossValidateInstanceGroup(populated, cluster, cloud, true))...)
	}
	return findings, nil
}

// checkMachineTypes asks the cloud the one thing about a Karpenter group that kOps asks and the offline check cannot.
func (c *Change) checkMachineTypes(ctx context.Context, report finding.Reporter, group *kops.InstanceGroup) {
	driver, err := c.env.Drivers.For(c.result().Cluster)
	if err != nil || !driver.Profile().KopsChecksTypes {
		return // The offline check reports a cloud that has no driver.
	}
	catalog, catalogErr := driver.Catalog(ctx, c.cloud, c.result().Cluster)
	check := func(field, machineType string) {
		err := catalogErr
		if err == nil {
			_, err = catalog.MachineType(ctx, machineType)
		}
		if err != nil {
			report.Error(field, fmt.Sprintf("cannot find machine type %q: %v", machineType, err), "")
		}
	}
	for _, machineType := range strings.Fields(strings.ReplaceAll(group.Spec.MachineType, ",", " ")) {
		check("spec.machineType", machineType)
	}
	if policy := group.Spec.MixedInstancesPolicy; policy != nil {
		for i, machineType := range policy.Instances {
			check(fmt.Sprintf("spec.mixedInstancesPolicy.instances[%d]", i), machineType)
		}
	}
}
