package plan

import (
	"slices"

	"github.com/kops-karpenter/kops-karpenter/internal/state/published"
)

// Fixes are the corrections that a group takes as it moves to a later revision.
type Fixes struct {
	// Causes names each.
	Causes []string
	// Without and Config are the group and its nodeup config as they would have been without them.
	Without *published.Group
	Config  []byte
}

// ReplacesAll reports whether the change to a group is sure to leave it none of its nodes, whichever those are.
func ReplacesAll(in Input, group string) (bool, error) {
	in.Live, in.Instances = nil, nil
	p := newPlanner(in)
	before, after := in.Old.Manifest.Groups[group], in.New.Manifest.Groups[group]
	class, err := p.compareClasses(before, after)
	if err != nil {
		return false, err
	}
	pools := poolsByName(after)
	for _, old := range before.NodePools {
		if pools[old.GetName()] == nil {
			continue
		}
		pool, err := p.comparePools(old, pools[old.GetName()], after.NodeClass)
		if err != nil {
			return false, err
		}
		if !slices.ContainsFunc(slices.Concat(class.drifts, pool.drifts), func(d drift) bool { return len(d.causes) > 0 && d.unseen == certain }) {
			return false, nil
		}
	}
	return true, nil
}

// nameFixes puts a group's fixes in the place of the causes that only follow from them, which name fields that the user has not touched.
func (p *planner) nameFixes(g *Group, before *published.Group) error {
	fixes := p.New.Fixes[g.Name]
	if len(fixes.Causes) == 0 {
		return nil
	}
	unfixed := *p
	unfixed.New.Configs = map[string][]byte{g.Name: fixes.Config}
	own := Group{Adopted: g.Adopted}
	if err := unfixed.compare(&own, before, fixes.Without); err != nil {
		return err
	}
	g.Reasons = slices.DeleteFunc(g.Reasons, func(reason string) bool { return !slices.Contains(own.Reasons, reason) })
	for _, cause := range fixes.Causes {
		g.Reasons = append(g.Reasons, "fix: "+cause)
	}
	g.Fixes = fixes.Causes
	return nil
}
