package aws

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	kopscontroller "k8s.io/kops/cmd/kops-controller/pkg/config"
	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	"k8s.io/kops/util/pkg/vfs"
	"sigs.k8s.io/yaml"

	"github.com/kops-karpenter/kops-karpenter/internal/addon"
	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/fieldpath"
)

// kopsControllerPath is the addon whose ConfigMap lists the roles that may join.
const kopsControllerPath = "addons/kops-controller.addons.k8s.io/k8s-1.16.yaml"

func (Driver) ReviewChanges(ctx context.Context, g *cloud.Graph, changes []cloud.ClassChange) (advice cloud.Advice, err error) {
	if slices.ContainsFunc(changes, func(c cloud.ClassChange) bool { return c.CAChanges }) {
		advice.Notes = append(advice.Notes, "The cluster's CA certificates change. Karpenter compares nodes with the certificates that it read when it started, "+
			"so rolling the control plane replaces the nodes of every Karpenter group. Updating the groups replaces them a second time. "+
			`"reconcile cluster --yes" holds the groups until both are done, and so replaces them once.`)
	}
	known := map[string]bool{}
	for _, change := range changes {
		known[profileOf(change.Old)] = true
	}
	admitted := sync.OnceValues(func() ([]string, error) { return admittedRoles(ctx, g.Base) })
	unknown := map[string][]string{}
	for _, change := range changes {
		profile := profileOf(change.New)
		if known[profile] {
			continue
		}
		if _, asked := unknown[profile]; !asked {
			if unknown[profile], err = unknownRoles(g, profile, admitted); err != nil {
				return advice, err
			}
		}
		if len(unknown[profile]) == 0 {
			continue
		}
		cause := fmt.Sprintf("kops-controller admits no node with the role %s until the control plane has been updated and rolled", strings.Join(unknown[profile], ", "))
		advice.Notes = append(advice.Notes, fmt.Sprintf(`The control plane must roll before the group %s: %s. "reconcile cluster --yes" keeps that order.`, change.Group, cause))
		// kOps's own role is unknown only in a cluster that has no worker yet, and so no pod to harm.
		if change.Old != nil || profile != g.Model.IAMName(kops.InstanceGroupRoleNode) {
			advice.TooEarly.For(api.KindInstanceGroup, change.Group).Error("spec.iam.profile", cause+", so the group's new nodes could not join",
				`Run "reconcile cluster --yes", which does that first. With Terraform, put this change off, `+
					"and first apply an ordinary group that has this profile and a maxSize of 0, and roll the control plane")
		}
	}
	return advice, nil
}

func profileOf(class *unstructured.Unstructured) string {
	return fieldpath.Text(fi.ValueOf(class).Object, "spec.instanceProfile")
}

// unknownRoles returns the roles of an instance profile that are not admitted yet. A new cluster has none: its kops-controller starts with them.
func unknownRoles(g *cloud.Graph, profile string, admitted func() ([]string, error)) ([]string, error) {
	listed, err := admitted()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	client, clientErr := clientOf(g.Cloud)
	if err := errors.Join(err, clientErr); err != nil {
		return nil, err
	}
	// kOps's own profile has a role of the same name, and may not exist yet.
	roles := []string{profile}
	if profile != g.Model.IAMName(kops.InstanceGroupRoleNode) {
		if roles, err = awsup.GetRolesInInstanceProfile(client, profile); err != nil {
			return nil, fmt.Errorf("finding the role of the instance profile %s: %w", profile, err)
		}
	}
	return slices.DeleteFunc(roles, func(role string) bool { return slices.Contains(listed, role) }), nil
}

// admittedRoles reads the roles that the published kops-controller lets nodes have.
func admittedRoles(ctx context.Context, base vfs.Path) ([]string, error) {
	var config kopscontroller.Options
	data, err := base.Join(kopsControllerPath).ReadFile(ctx)
	objects, parseErr := addon.ParseObjects(data)
	for _, object := range objects {
		if text, found, _ := unstructured.NestedString(object.Object, "data", "config.yaml"); found {
			parseErr = yaml.Unmarshal([]byte(text), &config)
		}
	}
	if err := errors.Join(err, parseErr); err != nil {
		return nil, fmt.Errorf("reading the published config of kops-controller: %w", err)
	}
	return fi.ValueOf(fi.ValueOf(config.Server).Provider.AWS).NodesRoles, nil
}
