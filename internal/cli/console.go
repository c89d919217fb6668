package cli

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/term"
	"k8s.io/klog/v2"
)

const (
	// progressInterval is the least time between two lines of progress where one cannot take the place of the other.
	progressInterval = 15 * time.Second
	// reminderInterval is how long a line is not repeated.
	reminderInterval = 30 * time.Second
)

// console is where those lines go.
type console struct {
	out      io.Writer
	terminal bool

	mutex sync.Mutex
	said  map[string]time.Time
	// progressAt is when the tasks began, or their progress was last printed. It is zero while none run.
	progressAt time.Time
}

// newConsole returns a Console that writes to out.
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

// Progress keeps one line up to date on a terminal, and elsewhere prints one now and then.
func (c *console) Progress(done, total int) {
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

// TakeLog drops the log, but for a fatal error and for the packages that have no other way to tell what they are doing.
func (c *console) TakeLog() {
	klog.SetLoggerWithOptions(logr.Discard(), klog.WriteKlogBuffer(func(entry []byte) {
		_, message, _ := strings.Cut(strings.TrimSpace(string(entry)), "] ")
		switch severity := entry[0]; {
		case severity == 'F':
			c.say("Error: "+message, 0)
		case !speaksToPeople():
		case severity == 'I':
			c.say(message, reminderInterval)
		default:
			c.say("warning: "+message, reminderInterval)
		}
	}))
}

// speaksToPeople reports whether klog was called by this program, or by kOps's rolling update.
func speaksToPeople() bool {
	var callers [16]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(3, callers[:])])
	for {
		frame, more := frames.Next()
		if !strings.HasPrefix(frame.Function, "k8s.io/klog/") || !more {
			return strings.HasPrefix(frame.Function, "github.com/kops-karpenter/") || strings.HasPrefix(frame.Function, "k8s.io/kops/pkg/instancegroups.")
		}
	}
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
