// Package ops holds, in its folders, the commands' work on a running cluster.
// The tests here run those commands against one model of a cluster, on a fake clock.
package ops
