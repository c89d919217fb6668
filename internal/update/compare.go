package update

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/planner"
)

// Compare returns the plan for going from one prepared update to another, without knowing the nodes.
func Compare(ctx context.Context, before, after *Prepared) (_ *planner.Plan, err error) {
	driver := after.driver
	in := planner.Input{
		Driver: driver, Old: before.side(), New: after.side(),
		AddressesChange: driver.AddressCount(before.graph.Graph) != driver.AddressCount(after.graph.Graph),
		Default:         func(object *unstructured.Unstructured) *unstructured.Unstructured { return object },
	}
	if after.addon != nil {
		in.Default = after.addon.input.Validator.Default
	}
	// No cluster has been made, so only the answers about images would be true.
	questions := cloud.Questions{Images: planner.Ask(driver, in.Old.Manifest, in.New.Manifest).Images}
	if in.Facts, err = driver.PlanFacts(ctx, after.Cloud, questions, cloud.PlanFacts{}); err != nil {
		return nil, err
	}
	p, err := planner.Compute(in)
	if err == nil {
		p.Notes, err = unplanned(before, after)
		p.Notes = append(p.Notes, newProfileNotes(before, after)...)
	}
	return p, err
}
