package lab

import (
	"context"
	"encoding/xml"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"

	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
)

// TrackTemplateVersions makes each instance of an autoscaling group keep the version of the launch template that it started with,
// so that kOps rolls it after a change. moto gives every instance the template's current version. Call it before the first update.
func (a *AWS) TrackTemplateVersions() {
	a.turn.Lock()
	defer a.turn.Unlock()
	a.olderInstances = map[string][][]string{}
}

var groupMember = regexp.MustCompile(`(?s)(<InstanceId>(i-\w+)</InstanceId>.*?<LaunchTemplateId>([\w-]+)</LaunchTemplateId>.*?<Version>)\d+(</Version>)`)

// createTemplateVersion notes which instances are older than the new version.
func (a *AWS) createTemplateVersion(ctx context.Context, c *call) (answer, error) {
	reply, err := a.forward(ctx, c)
	if err != nil || reply.status != http.StatusOK || a.olderInstances == nil {
		return reply, err
	}
	var created struct {
		Template string `xml:"launchTemplateVersion>launchTemplateId"`
	}
	if err := xml.Unmarshal(reply.body, &created); err != nil {
		return answer{}, err
	}
	instances, err := liveInstances(ctx, a.direct)
	var older []string
	for _, instance := range instances {
		older = append(older, *instance.InstanceId)
	}
	a.olderInstances[created.Template] = append(a.olderInstances[created.Template], older)
	return reply, err
}

// terminateInstances has moto launch a group's replacement from version 1, since it fails on the user data of any later one.
// The kubelet's stand-in reads the user data of Karpenter's machines alone.
func (a *AWS) terminateInstances(ctx context.Context, c *call) (answer, error) {
	if len(a.olderInstances) == 0 {
		return a.forward(ctx, c)
	}
	client := autoscaling.NewFromConfig(a.directConfig)
	groups, err := client.DescribeAutoScalingGroups(ctx, nil)
	if err != nil {
		return answer{}, err
	}
	launchFrom := func(version string) (err error) {
		for _, group := range groups.AutoScalingGroups {
			_, updateErr := client.UpdateAutoScalingGroup(ctx, &autoscaling.UpdateAutoScalingGroupInput{
				AutoScalingGroupName: group.AutoScalingGroupName,
				LaunchTemplate:       &types.LaunchTemplateSpecification{LaunchTemplateId: group.LaunchTemplate.LaunchTemplateId, Version: &version},
			})
			err = errors.Join(err, updateErr)
		}
		return err
	}
	if err := launchFrom("1"); err != nil {
		return answer{}, err
	}
	reply, err := a.forward(ctx, c)
	return reply, errors.Join(err, launchFrom("$Latest"))
}

func (a *AWS) withTemplateVersions(groups []byte) []byte {
	if len(a.olderInstances) == 0 {
		return groups
	}
	return groupMember.ReplaceAllFunc(groups, func(member []byte) []byte {
		parts, version := groupMember.FindStringSubmatch(string(member)), 1
		for _, older := range a.olderInstances[parts[3]] {
			if !slices.Contains(older, parts[2]) {
				version++
			}
		}
		return fmt.Appendf(nil, "%s%d%s", parts[1], version, parts[4])
	})
}
