// Package cloudup applies a kOps cluster whose InstanceGroups may be managed by Karpenter, on AWS and GCE.
//
// Apply does what "kops update cluster" does, and Render shows its result with no cloud at hand.
// A program that builds a task graph of its own can use AWSModelBuilder and GCEModelBuilder.
package cloudup
