//go:build linux

package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// adoptOrphans makes this process the parent of whatever the shell leaves running. It also asks for a hang-up if make is killed.
func adoptOrphans() error {
	const setChildSubreaper = 36
	for option, value := range map[uintptr]uintptr{setChildSubreaper: 1, syscall.PR_SET_PDEATHSIG: uintptr(syscall.SIGHUP)} {
		if _, _, errno := syscall.RawSyscall(syscall.SYS_PRCTL, option, value, 0); errno != 0 {
			return os.NewSyscallError("prctl", errno)
		}
	}
	return nil
}

// endChildren kills this process's children, and then theirs, which have become its own.
func endChildren() {
	for pids := childrenOf(os.Getpid()); len(pids) > 0; pids = childrenOf(os.Getpid()) {
		for _, pid := range pids {
			// Only a child that has changed its user can refuse.
			if errors.Is(syscall.Kill(pid, syscall.SIGKILL), syscall.EPERM) {
				fmt.Fprintf(os.Stderr, "Process %d belongs to another user, and is left running.\n", pid)
				return
			}
			_, _ = syscall.Wait4(pid, nil, 0, nil) // The next round finds it if it is still there.
		}
	}
}

func childrenOf(parent int) []int {
	files, _ := filepath.Glob("/proc/[0-9]*/status") // The pattern is valid.
	var pids []int
	for _, file := range files {
		status, err := os.ReadFile(file)
		pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
		if err == nil && pid > 0 && strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", parent)) {
			pids = append(pids, pid)
		}
	}
	return pids
}
