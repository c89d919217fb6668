package lab

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/iam"
	iamtypes "github.com/aws/aws-sdk-go-v2/service/iam/types"
	corev1 "k8s.io/api/core/v1"

	"github.com/kops-karpenter/kops-karpenter/tests/lab/policy"
)

// roleSeparator parts an access key into its caller and the name of the role whose rights it has. Without a role, it has all rights.
const roleSeparator = "@"

// PodCredentials returns the variables that give a command the IAM role of a pod on the control plane. The hooks still see its requests.
func (a *AWS) PodCredentials(pod *corev1.PodSpec) map[string]string {
	return podCredentials(commandKey, pod)
}

// podCredentials stands in for the token that would be exchanged for the pod's role. A pod without one has its machine's role.
func podCredentials(caller string, pod *corev1.PodSpec) map[string]string {
	role := "masters." + ClusterName
	for _, variable := range pod.Containers[0].Env {
		if variable.Name == "AWS_ROLE_ARN" {
			role = path.Base(variable.Value)
		}
	}
	key := caller + roleSeparator + role
	return map[string]string{"AWS_ACCESS_KEY_ID": key, "S3_ACCESS_KEY_ID": key}
}

// Refusals lists, once each, what a role was not allowed to do.
func (a *AWS) Refusals() []string {
	a.turn.Lock()
	defer a.turn.Unlock()
	return slices.Clone(a.refusals)
}

// authorize returns AWS's refusal if the role's policies do not allow the call, and otherwise nil.
func (a *AWS) authorize(ctx context.Context, role string, c *call) (*answer, error) {
	a.turn.Lock()
	defer a.turn.Unlock()
	statements, err := a.statementsOf(ctx, role)
	if err != nil {
		return nil, err
	}
	needs, err := a.needsOf(ctx, c)
	if err != nil {
		return nil, err
	}
	for _, need := range needs {
		if statements.Allow(need) {
			continue
		}
		message := fmt.Sprintf("%s is not authorized to perform: %s", role, need)
		if !slices.Contains(a.refusals, message) {
			a.refusals = append(a.refusals, message)
			a.lab.t.Logf("AWS: %s", message)
		}
		code := "AccessDenied"
		if c.Service == "ec2" {
			code = "UnauthorizedOperation"
		}
		return new(c.refusal(http.StatusForbidden, code, message)), nil
	}
	return nil, nil
}

// statementsOf returns the statements of a role's inline and attached policies. A role that does not exist has none.
func (a *AWS) statementsOf(ctx context.Context, role string) (policy.Statements, error) {
	if statements, known := a.policies[role]; known {
		return statements, nil
	}
	documents, err := policyDocuments(ctx, iam.NewFromConfig(a.directConfig), role)
	if _, missing := errors.AsType[*iamtypes.NoSuchEntityException](err); err != nil && !missing {
		return nil, err
	}
	var all policy.Statements
	for _, document := range documents {
		// IAM escapes the documents that it returns.
		text, err := url.PathUnescape(document)
		if err != nil {
			return nil, err
		}
		statements, err := policy.Parse(text)
		if err != nil {
			return nil, fmt.Errorf("a policy of %s: %w", role, err)
		}
		all = append(all, statements...)
	}
	a.policies[role] = all
	return all, nil
}

func policyDocuments(ctx context.Context, client *iam.Client, role string) ([]string, error) {
	inline, err := client.ListRolePolicies(ctx, &iam.ListRolePoliciesInput{RoleName: &role})
	if err != nil {
		return nil, err
	}
	var documents []string
	for _, name := range inline.PolicyNames {
		found, err := client.GetRolePolicy(ctx, &iam.GetRolePolicyInput{RoleName: &role, PolicyName: &name})
		if err != nil {
			return nil, err
		}
		documents = append(documents, *found.PolicyDocument)
	}
	attached, err := client.ListAttachedRolePolicies(ctx, &iam.ListAttachedRolePoliciesInput{RoleName: &role})
	if err != nil {
		return nil, err
	}
	for _, managed := range attached.AttachedPolicies {
		found, err := client.GetPolicy(ctx, &iam.GetPolicyInput{PolicyArn: managed.PolicyArn})
		if err != nil {
			return nil, err
		}
		version, err := client.GetPolicyVersion(ctx, &iam.GetPolicyVersionInput{PolicyArn: managed.PolicyArn, VersionId: found.Policy.DefaultVersionId})
		if err != nil {
			return nil, err
		}
		documents = append(documents, *version.PolicyVersion.Document)
	}
	return documents, nil
}

// needsOf returns the rights that a call takes.
func (a *AWS) needsOf(ctx context.Context, c *call) ([]policy.Need, error) {
	switch {
	case c.Service == "s3":
		return []policy.Need{s3Need(c)}, nil
	case c.Action == "GetCallerIdentity":
		return nil, nil
	}
	needs := []policy.Need{{Action: c.Service + ":" + c.Action}}
	if c.Service == "ec2" && c.Params.Has("TagSpecification.1.ResourceType") {
		needs = append(needs, policy.Need{Action: "ec2:CreateTags"})
	}
	roles, err := a.passedRoles(ctx, c)
	for _, role := range roles {
		needs = append(needs, policy.Need{Action: "iam:PassRole", Resource: *role.Arn})
	}
	return needs, err
}

// s3Need knows the calls that read and write objects. Any other gets a name that only a wildcard allows.
func s3Need(c *call) policy.Need {
	target := strings.TrimPrefix(c.Path, "/")
	bucket, key, _ := strings.Cut(target, "/")
	action := "Other"
	switch read := c.Action == http.MethodGet || c.Action == http.MethodHead; {
	case key == "" && read && c.Params.Has("location"):
		action = "GetBucketLocation"
	case key == "" && (c.Action == http.MethodHead || c.Params.Has("list-type")):
		action = "ListBucket"
	case key == "":
	case read:
		action = "GetObject"
	case c.Action == http.MethodPut:
		action = "PutObject"
	case c.Action == http.MethodDelete:
		action = "DeleteObject"
	}
	if key == "" {
		target = bucket
	}
	return policy.Need{Action: "s3:" + action, Resource: "arn:aws:s3:::" + target}
}

// passedRoles returns the roles that a call hands to EC2. What names nothing that exists is left for moto to refuse.
func (a *AWS) passedRoles(ctx context.Context, c *call) ([]iamtypes.Role, error) {
	client := iam.NewFromConfig(a.directConfig)
	var profiles, templates []string
	switch c.Action {
	case "AddRoleToInstanceProfile":
		if found, err := client.GetRole(ctx, &iam.GetRoleInput{RoleName: aws.String(c.Params.Get("RoleName"))}); err == nil {
			return []iamtypes.Role{*found.Role}, nil
		}
	case "RunInstances":
		profiles = []string{c.Params.Get("IamInstanceProfile.Name"), c.Params.Get("IamInstanceProfile.Arn")}
		templates = []string{"LaunchTemplate."}
	case "CreateFleet":
		for i := 1; c.Params.Has(fleetTemplate(i) + "Version"); i++ {
			templates = append(templates, fleetTemplate(i))
		}
	}
	for _, prefix := range templates {
		if template, err := a.launchTemplate(ctx, c.Params, prefix); err == nil && template.IamInstanceProfile != nil {
			profiles = append(profiles, aws.ToString(template.IamInstanceProfile.Name), aws.ToString(template.IamInstanceProfile.Arn))
		}
	}
	var roles []iamtypes.Role
	for _, profile := range slices.DeleteFunc(profiles, func(name string) bool { return name == "" }) {
		found, err := client.GetInstanceProfile(ctx, &iam.GetInstanceProfileInput{InstanceProfileName: aws.String(path.Base(profile))})
		if _, missing := errors.AsType[*iamtypes.NoSuchEntityException](err); missing {
			continue
		}
		if err != nil {
			return nil, err
		}
		roles = append(roles, found.InstanceProfile.Roles...)
	}
	return roles, nil
}
