package cloud

// PlanFacts is what the cloud says about the selectors that changed. Where it is empty, as offline,
// two selectors select the same only if they are the same.
type PlanFacts struct {
	// Subnets and SecurityGroups hold all that the selectors could match, or are nil if the cloud was not asked.
	Subnets, SecurityGroups []Resource
	// Images holds the ID of the image that each of Questions.Images stands for.
	Images map[string]string
	// InstanceTypes holds the labels, such as CPU and memory, that follow from each of Questions.InstanceTypes.
	InstanceTypes map[string]map[string]string
}

// Resource is a subnet or a security group.
type Resource struct {
	ID, Name, Zone string
	Tags           map[string]string
}

// Questions is what a plan would like to have in its PlanFacts.
type Questions struct {
	Subnets, SecurityGroups bool
	// Images holds images as an InstanceGroup spells them: "ssm:<parameter>" or "<owner>/<name>".
	Images        []string
	InstanceTypes []string
}
