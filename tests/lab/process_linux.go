package lab

import "syscall"

// dieWithParent ends a child even when the test is killed or times out, and so runs no clean-up.
func dieWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
