package cli

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/term"
	"k8s.io/klog/v2"

	"github.com/kops-karpenter/kops-karpenter/internal/progress"
	"github.com/kops-karpenter/kops-karpenter/pkg/finding"
	"github.com/kops-karpenter/kops-karpenter/pkg/ops"
)

const (
	// progressInterval is the least time between two lines of progress where one cannot take the place of the other.
	progressInterval = 15 * time.Second
)

// console is where lines of progress go.
type console struct {
	out      io.Writer
	terminal bool

	mutex sync.Mutex
	said  map[string]time.Time
	// progressAt is when the tasks began, or their progress was last printed. It is zero while none run.
	progressAt time.Time
}

func newConsole(out io.Writer) *console {
	return &console{out: out, terminal: isTerminal(out), said: map[string]time.Time{}}
}

// isTerminal reports whether out takes colours, and lines that are written over.
func isTerminal(out io.Writer) bool {
	file, isFile := out.(*os.File)
	return isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb"
}

// eraseLine takes a terminal back to an empty line.
const eraseLine = "\r\x1b[K"

func (c *console) say(line string, notAgainFor time.Duration) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if last, said := c.said[line]; said && time.Since(last) < notAgainFor {
		return
	}
	if c.said[line] = time.Now(); c.terminal && !c.progressAt.IsZero() {
		line = eraseLine + line
	}
	fmt.Fprintln(c.out, line)
}

// Tasks keeps one line up to date on a terminal, and elsewhere prints one now and then.
func (c *console) Tasks(done, total int) {
	c.mutex.Lock()
	defer c.mutex.Unlock()
	if c.progressAt.IsZero() {
		c.progressAt = time.Now()
	}
	if c.terminal {
		fmt.Fprint(c.out, eraseLine)
	}
	switch line := fmt.Sprintf("Tasks: %d of %d done", done, total); {
	case done == total:
		c.progressAt = time.Time{}
	case c.terminal:
		fmt.Fprint(c.out, line)
	case time.Since(c.progressAt) >= progressInterval:
		c.progressAt = time.Now()
		fmt.Fprintln(c.out, line)
	}
}

// TakeLog drops the log, but for a fatal error and for kOps's rolling update, which has no other way to tell what it is doing.
func (c *console) TakeLog() {
	klog.SetLoggerWithOptions(logr.Discard(), klog.WriteKlogBuffer(func(entry []byte) {
		header, message, _ := strings.Cut(strings.TrimSpace(string(entry)), "] ")
		switch severity := entry[0]; {
		case severity == 'F':
			c.say("Error: "+message, 0)
		case !strings.Contains(header, " instancegroups.go:") && !strings.Contains(header, " rollingupdate.go:"):
		case severity == 'I':
			c.say(message, progress.ReminderInterval)
		default:
			c.say("warning: "+message, progress.ReminderInterval)
		}
	}))
}

// TakeStdout returns a file for kOps's libraries to print to. A banner becomes one warning, as it may say why an update fails.
// flush returns once all is printed.
func (c *console) TakeStdout() (file *os.File, flush func(), err error) {
	reader, file, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	var copying sync.WaitGroup
	copying.Go(func() {
		var banner []string
		within := false
		for lines := bufio.NewReader(reader); ; {
			line, err := lines.ReadString('\n')
			switch {
			case strings.HasPrefix(line, "********"):
				if within = !within; len(banner) > 0 {
					c.say("warning: kOps says: "+strings.Join(banner, ". "), time.Hour)
				}
				banner = nil
			case strings.TrimSpace(line) == "":
			case within:
				banner = append(banner, strings.TrimSuffix(strings.TrimSpace(line), "."))
			default:
				c.say(strings.TrimSuffix(line, "\n"), 0)
			}
			if err != nil {
				return
			}
		}
	})
	return file, func() {
		file.Close()
		copying.Wait()
	}, nil
}

// ask puts a question and returns the answer in lower case. It reads no further than the line, as kOps may ask next.
func (a *app) ask(ctx context.Context, question string) (string, error) {
	fmt.Fprint(a.errOut, question+" ")
	var line []byte
	done := make(chan error, 1)
	go func() {
		for next := make([]byte, 1); ; line = append(line, next[0]) {
			if _, err := io.ReadFull(a.in, next); err != nil || next[0] == '\n' {
				done <- err
				return
			}
		}
	}()
	select {
	case <-ctx.Done():
		return "", context.Cause(ctx)
	case err := <-done:
		if err != nil && len(line) == 0 {
			fmt.Fprintln(a.errOut)
			return "", fmt.Errorf("reading the answer: %w", err)
		}
		return strings.ToLower(strings.TrimSpace(string(line))), nil
	}
}

const (
	// sharedFrom is the number of objects from which a finding that they share is printed once.
	sharedFrom = 5
	maxNamed   = 10
)

// Findings prints findings for people.
func (a *app) Findings(findings finding.List) {
	for _, line := range a.lines(findings) {
		fmt.Fprintln(a.errOut, line)
	}
}

// lines words the findings, the gravest first. One that many objects share gets one line, with the place of the first, unless -v is given.
func (a *app) lines(findings finding.List) []string {
	shared := func(f finding.Finding) finding.Finding {
		kind, _, _ := strings.Cut(f.Object, "/")
		return finding.Finding{Severity: f.Severity, Object: kind, Field: f.Field, Cause: f.Cause, Remedy: f.Remedy}
	}
	findings = findings.Sorted()
	names := map[finding.Finding][]string{}
	for _, f := range findings {
		if _, name, named := strings.Cut(f.Object, "/"); named && !a.verbose() {
			names[shared(f)] = slices.Compact(append(names[shared(f)], name))
		}
	}
	var lines []string
	printed := map[finding.Finding]bool{}
	for _, f := range findings {
		key := shared(f)
		if all := names[key]; len(all) >= sharedFrom {
			if printed[key] {
				continue
			}
			printed[key], f.Object = true, key.Object+"/"+strings.Join(all[:min(len(all), maxNamed)], ", ")
			if len(all) > maxNamed {
				f.Object += fmt.Sprintf(" and %d more (-v=1 lists them)", len(all)-maxNamed)
			}
		}
		lines = append(lines, f.String())
	}
	return lines
}

// Say prints a line, unless it has just done so.
func (c *console) Say(line string) { c.say(line, progress.ReminderInterval) }

func (c *console) warn(format string, args ...any) { c.Say("warning: " + fmt.Sprintf(format, args...)) }

// Announce prints what a command is about to do.
func (a *app) Announce(intent fmt.Stringer) error {
	text := intent.String()
	if _, isForecast := intent.(ops.Forecasts); isForecast {
		text = "\n" + strings.TrimSuffix(text, "\n")
	}
	_, err := io.WriteString(a.out, text)
	return err
}

// conclude prints a command's last line, unless the command has failed.
func (a *app) conclude(err error, format string, args ...any) error {
	if err == nil {
		_, err = fmt.Fprintf(a.out, "\n%s\n", fmt.Sprintf(format, args...))
	}
	return err
}

// Tasks goes to the log if the user has asked for that.
func (a *app) Tasks(done, total int) {
	if a.verbose() {
		klog.Infof("Tasks: %d of %d done", done, total)
	} else {
		a.console.Tasks(done, total)
	}
}
