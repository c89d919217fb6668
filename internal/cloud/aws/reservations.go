package aws

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/kops/pkg/apis/kops"
	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"

	"github.com/kops-karpenter/kops-karpenter/internal/api"
	"github.com/kops-karpenter/kops-karpenter/internal/draft"
)

// reservationsInUse returns the capacity reservations that the instances of each autoscaling group run in.
func reservationsInUse(ctx context.Context, c fi.Cloud, clusterName string) (map[string][]string, error) {
	client, err := clientOf(c)
	if err != nil {
		return nil, err
	}
	instances, err := listInstances(ctx, client.EC2(), awsup.NewEC2Filter("tag:"+awsup.TagClusterName, clusterName), awsup.NewEC2Filter("tag-key", autoscalingTag))
	if err != nil {
		return nil, fmt.Errorf("listing the instances of the autoscaling groups: %w", err)
	}
	used := map[string][]string{}
	for _, instance := range instances {
		if id, group := fi.ValueOf(instance.CapacityReservationId), tag(instance.Tags, kops.NodeLabelInstanceGroup); id != "" && !slices.Contains(used[group], id) {
			used[group] = append(used[group], id)
		}
	}
	return used, nil
}

func reportReservations(m *draft.Move) {
	const cause = "an autoscaling group's on-demand instances use any open capacity reservation that matches them, and Karpenter's use only those that their class selects"
	const remedy = "capacityReservationSelectorTerms to the annotation " + api.NodeClassAnnotation
	switch used := slices.Sorted(slices.Values(m.Reservations[m.Old.Name])); {
	case m.Reservations == nil:
		m.Report.Warning("spec.manager", cause, "If you have any, add "+remedy)
	case len(used) == 0:
		m.Report.Note("spec.manager", cause+". None of the group's instances uses one now", "")
	default:
		m.Report.Warning("spec.manager", cause+". The group's instances use "+strings.Join(used, ", "), "To go on using them, add their IDs as "+remedy)
	}
}
