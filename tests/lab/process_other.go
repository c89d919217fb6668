//go:build !linux

package lab

import "syscall"

// dieWithParent has no counterpart outside Linux, where only the test's clean-up ends a child.
func dieWithParent() *syscall.SysProcAttr { return nil }
