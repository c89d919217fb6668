package lab

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

// Command describes a run of a program in full. Run, Kops and Start cover the usual cases.
type Command struct {
	// Program defaults to kops-karpenter.
	Program Program
	Args    []string
	Stdin   string
	// Env is laid over the lab's environment.
	Env map[string]string
}

// Run runs kops-karpenter to its end.
func (l *Lab) Run(args ...string) Result {
	l.t.Helper()
	return l.Start(args...).Wait()
}

// Kops runs stock kOps to its end.
func (l *Lab) Kops(args ...string) Result {
	l.t.Helper()
	return l.Exec(Command{Program: StockKops, Args: args}).Wait()
}

// Start starts kops-karpenter in the background.
func (l *Lab) Start(args ...string) *Process {
	l.t.Helper()
	return l.Exec(Command{Args: args})
}

// Exec starts a command in the background. It first restores the file that KUBECONFIG names,
// which "update cluster" points at the cloud's load balancer and "delete cluster" empties.
func (l *Lab) Exec(c Command) *Process {
	l.t.Helper()
	if c.Program == "" {
		c.Program = KopsKarpenter
	}
	if l.Kube != nil {
		l.must(l.Kube.writeKubeconfig(filepath.Join(l.Dir, "kubeconfig"), l.Kube.Config.BearerToken))
	}
	p, err := l.spawn(c)
	l.must(err)
	return p
}

// Process is a running program.
type Process struct {
	lab            *Lab
	name           string
	cmd            *exec.Cmd
	stdout, stderr buffer
	started        time.Time
	took           time.Duration
	done           chan struct{}
}

// spawn reports errors and does not fail the test, so that background goroutines can call it.
func (l *Lab) spawn(c Command) (*Process, error) {
	path, err := c.Program.Path()
	if err != nil {
		return nil, err
	}
	p := &Process{
		lab:     l,
		name:    strings.Join(append([]string{string(c.Program)}, c.Args...), " "),
		cmd:     exec.Command(path, c.Args...),
		started: time.Now(),
		done:    make(chan struct{}),
	}
	// Of two values for a variable, the later counts.
	p.cmd.Env = l.Environ()
	for key, value := range c.Env {
		p.cmd.Env = append(p.cmd.Env, key+"="+value)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	p.cmd.Dir = l.Dir
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = strings.NewReader(c.Stdin), &p.stdout, &p.stderr
	p.cmd.SysProcAttr = dieWithParent()
	p.cmd.WaitDelay = 5 * time.Second
	if err := p.cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting %s: %w", c.Program, err)
	}
	go func() {
		_ = p.cmd.Wait() // The exit code is read from ProcessState.
		p.took = time.Since(p.started)
		close(p.done)
	}()
	l.processes = append(l.processes, p)
	l.t.Cleanup(p.Kill)
	return p, nil
}

// Wait waits for the program to end.
func (p *Process) Wait() Result {
	p.lab.t.Helper()
	p.lab.Await("the end of "+p.name, p.done)
	p.lab.t.Logf("%s: exit %d after %s", p.name, p.cmd.ProcessState.ExitCode(), p.took.Round(100*time.Millisecond))
	return Result{Stdout: p.stdout.String(), Stderr: p.stderr.String(), Code: p.cmd.ProcessState.ExitCode(), State: p.cmd.ProcessState, name: p.name, t: p.lab.t}
}

// WaitFor waits until the program has printed the text, on either stream.
func (p *Process) WaitFor(text string) {
	p.lab.t.Helper()
	p.waitUntil(fmt.Sprintf("%q", text), func() error {
		if !strings.Contains(p.Output(), text) {
			return fmt.Errorf("it printed:\n%s", p.Output())
		}
		return nil
	})
}

// waitUntil is Lab.Wait that gives up as soon as the program ends.
func (p *Process) waitUntil(what string, check func() error) {
	p.lab.t.Helper()
	p.lab.Wait(what+" from "+p.name, func() error {
		ended := p.Ended()
		err := check()
		if err != nil && ended {
			p.lab.t.Fatalf("%s ended before %s: %v", p.name, what, err)
		}
		return err
	})
}

// Output returns what the program has printed so far: stdout, then stderr.
func (p *Process) Output() string { return p.stdout.String() + p.stderr.String() }

// Ended reports whether the program has ended.
func (p *Process) Ended() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Signal sends the program a signal.
func (p *Process) Signal(signal os.Signal) {
	p.lab.t.Helper()
	p.lab.must(p.cmd.Process.Signal(signal))
}

// Kill ends the program, if it still runs, and waits for that.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It fails only if the program has ended.
	<-p.done
}

// Result is what a program printed, and its exit code: -1 if a signal ended it.
type Result struct {
	Stdout, Stderr string
	Code           int
	// State has the CPU time and the memory that the program used.
	State *os.ProcessState

	name string
	t    testing.TB
}

// Output returns stdout, then stderr.
func (r Result) Output() string { return r.Stdout + r.Stderr }

// OK stops the test unless the program succeeded.
func (r Result) OK() Result {
	r.t.Helper()
	return r.Exits(0)
}

// Exits stops the test unless the program ended with the code.
func (r Result) Exits(code int) Result {
	r.t.Helper()
	if r.Code != code {
		r.t.Fatalf("%s: exit %d, want %d\n%s", r.name, r.Code, code, tail(r.Output(), 80))
	}
	return r
}

// Says fails the test unless the program printed each text, on either stream.
func (r Result) Says(texts ...string) Result {
	r.t.Helper()
	for _, text := range texts {
		if !strings.Contains(r.Output(), text) {
			r.t.Errorf("%s did not print %q:\n%s", r.name, text, tail(r.Output(), 80))
		}
	}
	return r
}

// Omits fails the test if the program printed one of the texts.
func (r Result) Omits(texts ...string) Result {
	r.t.Helper()
	for _, text := range texts {
		if strings.Contains(r.Output(), text) {
			r.t.Errorf("%s printed %q:\n%s", r.name, text, tail(r.Output(), 80))
		}
	}
	return r
}

// showLogs prints the end of the log of each server and of the last commands if the test failed, and keeps all logs if asked to.
func (l *Lab) showLogs() {
	for i, p := range l.processes {
		program := filepath.Base(p.cmd.Path)
		if dir := os.Getenv("LAB_LOGS"); dir != "" {
			path := filepath.Join(dir, l.t.Name(), fmt.Sprintf("%02d-%s.log", i, program))
			if err := writeFile(path, []byte(p.name+"\n"+p.Output())); err != nil {
				l.t.Error(err)
			}
		}
		if l.t.Failed() && (!p.cmd.ProcessState.Success() || i >= len(l.processes)-2) {
			l.t.Logf("--- %s\n%s", program, tail(p.Output(), 8))
		}
	}
}

func tail(text string, n int) string {
	lines := strings.Split(strings.TrimSpace(text), "\n")
	lines = lines[max(0, len(lines)-n):]
	for i, line := range lines {
		lines[i] = fmt.Sprintf("%.600s", line)
	}
	return strings.Join(lines, "\n")
}

// buffer can be read while a program writes to it.
type buffer struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data.String()
}
