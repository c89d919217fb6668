//go:build linux

// Command shell starts a lab with the example cluster, and opens a shell on it. "make lab" runs it.
package main

import (
	"context"
	_ "embed"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/samber/lo"

	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/fakegce"
)

//go:embed workload.yaml
var workload string

const welcome = `
%s is ready after %s. The cloud and the nodes are stand-ins, so pods run no containers.
The Deployment gateway crashes on the image that $BAD_IMAGE names. To see an update catch that and go back:

  kops-karpenter edit instancegroup ingress --set spec.image=$BAD_IMAGE
  kops-karpenter update cluster --yes

Leaving this shell ends the lab, and deletes this folder and all else that it made.

`

func main() {
	cloud := flag.String("cloud", "aws", "the cloud that the lab stands in for: aws or gce")
	flag.Parse()
	start, known := map[string]func(*lab.Lab){"aws": func(l *lab.Lab) { l.StartAWS() }, "gce": func(l *lab.Lab) { l.StartGCE() }}[*cloud]
	if !known {
		fmt.Fprintf(os.Stderr, "The lab has no cloud %q. Set CLOUD to aws or gce.\n", *cloud)
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	ok := run(ctx, func(s *session) {
		fmt.Fprintf(os.Stderr, "Starting a lab for %s.\n", *cloud)
		l := lab.New(s)
		openShell(s, l, bringUp(s, l, start))
	})
	stop()
	if !ok {
		os.Exit(1)
	}
}

// bringUp applies and boots the example, and returns the variables that a shell needs on top of the lab's.
func bringUp(s *session, l *lab.Lab, startCloud func(*lab.Lab)) []string {
	began := time.Now()
	path := l.Getenv("PATH")
	for _, program := range []lab.Program{"kubectl", lab.KopsKarpenter} {
		file, err := program.Path()
		s.must(err)
		path = filepath.Dir(file) + string(os.PathListSeparator) + path
	}
	startCloud(l)

	fmt.Fprintln(os.Stderr, "Applying the example.")
	l.Run("create", "-f", l.Spec().File()).OK()
	kubeconfig := filepath.Join(l.Dir, ".kube", "config")
	update := l.Exec(lab.Command{Args: []string{"update", "cluster", "--yes", "--admin=720h"}, Env: map[string]string{"KUBECONFIG": kubeconfig}})
	l.StartAPIServer()
	update.Wait().OK()

	fmt.Fprintln(os.Stderr, "Waiting for Karpenter to launch the nodes.")
	l.Kube.Apply(workload)
	l.Boot()
	l.FollowChannel()
	badImage := lo.Ternary(l.GCE == nil, lab.NewerAMI, fakegce.NewerImage)
	l.Kubelet.Crash(lab.Pods{MachineImage: badImage, NamePrefix: "gateway"}, 0)
	env := []string{"BAD_IMAGE=" + badImage, "PATH=" + path, "KUBECONFIG=" + kubeconfig, "HTTPS_PROXY=" + l.ServeLoadBalancer(), "PS1=lab$ "}
	fmt.Fprintf(os.Stderr, welcome, lab.ClusterName, time.Since(began).Round(time.Second))
	return env
}

// openShell reads none of the user's start-up files or credentials, which could lead a command to a real cluster.
func openShell(s *session, l *lab.Lab, env []string) {
	shell := exec.CommandContext(s.Context(), "bash", "--norc", "--noprofile")
	shell.Dir, shell.Env = l.Dir, append(l.Environ(), env...)
	for _, name := range []string{"TERM", "LANG", "EDITOR", "NO_COLOR"} {
		if value, set := os.LookupEnv(name); set {
			shell.Env = append(shell.Env, name+"="+value)
		}
	}
	shell.Stdin, shell.Stdout, shell.Stderr = os.Stdin, os.Stdout, os.Stderr
	// On a hang-up, the shell gives the terminal back and passes the signal to its jobs.
	shell.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGHUP}
	shell.Cancel, shell.WaitDelay = func() error { return shell.Process.Signal(syscall.SIGHUP) }, 2*time.Second
	s.must(shell.Start())
	_ = shell.Wait() // Its status is that of the user's last command.
}
