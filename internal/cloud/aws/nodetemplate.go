package aws

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/kops-karpenter/kops-karpenter/internal/draft"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
)

type nodeTemplateSpec struct {
	providerSpec
	UserData           string            `json:"userData"`
	AMISelector        map[string]string `json:"amiSelector"`
	DetailedMonitoring *bool             `json:"detailedMonitoring"`
}

type classSpec struct {
	unchanged
	// LaunchTemplate is no field of v1. The group that kOps made the template from takes its place.
	LaunchTemplate     string `json:"launchTemplate,omitempty"`
	UserData           string `json:"userData,omitempty"`
	DetailedMonitoring *bool  `json:"detailedMonitoring,omitempty"`
	Subnets            []term `json:"subnetSelectorTerms,omitempty"`
	SecurityGroups     []term `json:"securityGroupSelectorTerms,omitempty"`
	AMIs               []term `json:"amiSelectorTerms,omitempty"`
}

type term struct {
	ID    string            `json:"id,omitempty"`
	Name  string            `json:"name,omitempty"`
	Owner string            `json:"owner,omitempty"`
	Tags  map[string]string `json:"tags,omitempty"`
}

func selectorMoves(spec string) [][2]string {
	return [][2]string{
		{"spec.subnetSelectorTerms", spec + ".subnetSelector"},
		{"spec.securityGroupSelectorTerms", spec + ".securityGroupSelector"},
		{"spec.amiSelectorTerms", spec + ".amiSelector"},
		{"spec", spec},
	}
}

func restateTemplate(r *draft.Reader, pair *draft.Pair, o *unstructured.Unstructured, old nodeTemplateSpec) {
	terms := func(path string, selector map[string]string) []term {
		terms, ok := selectorTerms(selector)
		if !ok {
			r.Findings = append(r.Findings, pair.OnClass(finding.Error, path, "its comma-separated values make more than 30 selector terms", "Select by ID, or by fewer tags"))
		}
		return terms
	}
	pair.Class = restated(classVersion, classKind, o, classSpec{
		unchanged:          old.unchanged,
		LaunchTemplate:     old.LaunchTemplate,
		UserData:           old.UserData,
		DetailedMonitoring: old.DetailedMonitoring,
		Subnets:            terms("spec.subnetSelectorTerms", old.SubnetSelector),
		SecurityGroups:     terms("spec.securityGroupSelectorTerms", old.SecurityGroupSelector),
		AMIs:               terms("spec.amiSelectorTerms", old.AMISelector),
	})
}

// selectorTerms restates a selector. Its keys all had to match and a key's comma-separated values were
// alternatives, while v1 has one value a key and alternatives between terms: so it is a product.
func selectorTerms(selector map[string]string) (terms []term, ok bool) {
	if len(selector) == 0 {
		return nil, true
	}
	keys := slices.Sorted(maps.Keys(selector))
	if at := slices.IndexFunc(keys, isIDKey); at >= 0 {
		keys = keys[at : at+1] // IDs overrode the other keys.
	}
	terms = []term{{}}
	for _, key := range keys {
		values := strings.Split(selector[key], ",")
		if len(terms)*len(values) > maxTerms {
			return nil, false
		}
		var product []term
		for _, t := range terms {
			for _, value := range values {
				product = append(product, t.with(key, strings.TrimSpace(value)))
			}
		}
		terms = product
	}
	return terms, true
}

func isIDKey(key string) bool { return key == "aws::ids" || key == "aws-ids" }
