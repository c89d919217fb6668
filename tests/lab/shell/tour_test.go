//go:build e2e && linux

package main

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/samber/lo"

	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

// TestMain is the lab's shell when a test starts this binary as that.
func TestMain(m *testing.M) {
	if os.Getenv("BE_THE_SHELL") != "" {
		main()
		return
	}
	m.Run()
}

// tourCommands returns the README's commands, which follow "make lab" in a block of their own.
func tourCommands(t *testing.T) []string {
	root, err := lab.Root()
	if err != nil {
		t.Fatal(err)
	}
	readme, err := os.ReadFile(filepath.Join(root, "README.md"))
	if err != nil {
		t.Fatal(err)
	}
	block := regexp.MustCompile("(?s)```sh\nmake lab[^\n]*\n(.*?)\nexit[^\n]*\n```").FindSubmatch(readme)
	if block == nil {
		t.Fatal(`the README has no block from "make lab" to "exit"`)
	}
	return strings.Split(string(block[1]), "\n")
}

// TestTour types the README's tour. It leaves one shell by "exit" and kills the other, each with a job in the background.
func TestTour(t *testing.T) {
	for cloud, last := range map[string]string{"aws": "exit", "gce": "kill -KILL $$"} {
		t.Run(cloud, func(t *testing.T) {
			temporary := t.TempDir()
			shell := exec.CommandContext(t.Context(), os.Args[0], "-cloud="+cloud)
			shell.Env = append(os.Environ(), "BE_THE_SHELL=1", "TMPDIR="+temporary)
			shell.Cancel = func() error { return shell.Process.Signal(syscall.SIGTERM) }
			stdin, inErr := shell.StdinPipe()
			stdout, outErr := shell.StdoutPipe()
			shell.Stderr = shell.Stdout
			if err := errors.Join(inErr, outErr, shell.Start()); err != nil {
				t.Fatal(err)
			}
			lines := bufio.NewScanner(stdout)
			enter := func(command string) string {
				t.Helper()
				_, _ = fmt.Fprintf(stdin, "%s\necho status=$?\n", command) // If the shell has gone, its output says why.
				var output strings.Builder
				for lines.Scan() && !strings.HasPrefix(lines.Text(), "status=") {
					output.WriteString(lines.Text() + "\n")
				}
				t.Logf("lab$ %s\n%s", command, &output)
				if lines.Text() != lo.Ternary(strings.Contains(command, "# exits 1"), "status=1", "status=0") {
					t.Fatalf("it ended with %q", lines.Text())
				}
				return output.String()
			}

			enter("true")
			const ingress = "kubectl get nodes -l tier=ingress -o name"
			before := strings.Fields(enter(ingress))
			var transcript string
			for _, command := range tourCommands(t) {
				transcript += enter(command)
			}
			for _, want := range []string{"nodes replaced", "2 of 2", "image changed", "Deployment default/gateway ran on the old nodes, and fails on the new ones", "has been rolled back, and no node of it is left"} {
				if !strings.Contains(transcript, want) {
					t.Errorf("the tour did not print %q", want)
				}
			}
			if after := strings.Fields(enter(ingress)); len(before) != 2 || len(after) != 2 || len(lo.Intersect(before, after)) == 0 {
				t.Errorf("the nodes were %q, and are %q", before, after)
			}
			enter("kubectl rollout status deployment gateway --timeout=1m")

			job, err := strconv.Atoi(strings.TrimSpace(enter("nohup sleep 1000 >/dev/null 2>&1 & echo $!")))
			if err != nil {
				t.Fatal(err)
			}
			started := append(childrenOf(shell.Process.Pid), job)
			_, writeErr := fmt.Fprintln(stdin, last)
			_, readErr := io.Copy(t.Output(), stdout)
			if err := errors.Join(writeErr, readErr, shell.Wait()); err != nil {
				t.Error(err)
			}
			if len(started) < 7 {
				t.Errorf("only the processes %v were found", started)
			}
			for _, pid := range started {
				if syscall.Kill(pid, 0) == nil {
					t.Errorf("process %d is left", pid)
				}
			}
			if left, err := os.ReadDir(temporary); err != nil || len(left) > 0 {
				t.Errorf("the files %v are left (%v)", left, err)
			}
		})
	}
}
