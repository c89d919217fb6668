package policy_test

import (
	"testing"

	"github.com/kops-karpenter/kops-karpenter/tests/lab/policy"
)

func TestAllow(t *testing.T) {
	statements, err := policy.Parse(`{"Version": "2012-10-17", "Statement": [
		{"Effect": "Allow", "Action": ["ec2:describe*", "sqs:*"], "Resource": "*"},
		{"Effect": "Allow", "Action": "ec2:CreateFleet", "Resource": "arn:aws:ec2:*:*:fleet/*", "Condition": {"Null": {"a": "true"}}},
		{"Effect": "Allow", "Action": "iam:PassRole", "Resource": ["arn:aws:iam::*:role/nodes.a"]},
		{"Effect": "Deny", "Action": "sqs:DeleteQueue", "Resource": "*"},
		{"Effect": "Deny", "Action": "sqs:SendMessage", "Resource": "*", "Condition": {"Null": {"a": "true"}}}]}`)
	if err != nil {
		t.Fatal(err)
	}
	for need, want := range map[policy.Need]bool{
		{Action: "ec2:DescribeSubnets"}:                                        true,
		{Action: "ec2:CreateFleet"}:                                            true,
		{Action: "ec2:CreateFleets"}:                                           false,
		{Action: "sqs:DeleteQueue"}:                                            false,
		{Action: "sqs:SendMessage"}:                                            true,
		{Action: "iam:PassRole", Resource: "arn:aws:iam::1:role/nodes.a"}:      true,
		{Action: "iam:PassRole", Resource: "arn:aws:iam::1:role/nodes-a"}:      false,
		{Action: "iam:PassRole", Resource: "arn:aws:iam::1:role/Nodes.a"}:      false,
		{Action: "iam:PassRole", Resource: "arn:aws:iam::1:role/team/nodes.a"}: false,
	} {
		if got := statements.Allow(need); got != want {
			t.Errorf("%s: allowed is %v, want %v", need, got, want)
		}
	}
	if _, err := policy.Parse(`{"Statement": [{"Effect": "Allow", "NotAction": "iam:*", "Resource": "*"}]}`); err == nil {
		t.Error("NotAction was passed over")
	}
}
