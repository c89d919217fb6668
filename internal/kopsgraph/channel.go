package kopsgraph

import (
	"context"
	"errors"

	"k8s.io/kops/upup/pkg/fi"
	"k8s.io/kops/upup/pkg/fi/cloudup/bootstrapchannelbuilder"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
)

// Channel is kOps's task for the bootstrap channel, outside the graph: it must be the last file to be written.
type Channel struct {
	graph *Graph
	task  *bootstrapchannelbuilder.BootstrapChannel
}

// TakeChannel takes the bootstrap channel out of the graph.
func (g *Graph) TakeChannel() (*Channel, error) {
	task := cloud.Take(g.Tasks, func(*bootstrapchannelbuilder.BootstrapChannel) bool { return true })
	if task == nil {
		return nil, errors.New("kOps's graph has no bootstrap channel")
	}
	return &Channel{graph: g, task: task}, nil
}

// TaskName is kOps's name for the task.
func (c *Channel) TaskName() string { return *c.task.Name }

// Bytes returns the channel as kOps would write it. The tasks of the other addons must have run.
func (c *Channel) Bytes(ctx context.Context) ([]byte, error) {
	if err := c.task.Normalize(c.graph.TaskContext(ctx, nil)); err != nil {
		return nil, err
	}
	return fi.ResourceAsBytes(c.task.Contents)
}
