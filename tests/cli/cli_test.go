// Package cli tests the command line from outside, a process a command. Each script in testdata is one story.
// The stories that need AWS or stock kOps are in tests/e2e.
package cli

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/kops-karpenter/kops-karpenter/internal/cli"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/fakegce"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){
		"kops-karpenter": func() { os.Exit(cli.Main(os.Args[1:])) },
	})
}

func TestScripts(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only on Linux can the environment point Google's clients at a stand-in")
	}
	program, err := exec.LookPath("kops-karpenter")
	if err != nil {
		t.Fatal(err)
	}
	cloud := fakegce.Start(t)
	examples := os.DirFS("../../docs/examples")
	web := httptest.NewServer(http.FileServerFS(examples))
	t.Cleanup(web.Close)
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		RequireUniqueNames:  true,
		Cmds:                map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "await": await, "substitute": substitute},
		Setup: func(env *testscript.Env) error {
			for name, value := range cloud.Env() {
				env.Setenv(name, value)
			}
			env.Setenv("HOME", env.WorkDir)
			env.Setenv("EXAMPLES_URL", web.URL)
			env.Setenv("KOPS_STATE_STORE", "file://"+filepath.Join(env.WorkDir, "state"))
			env.Setenv("STORED", filepath.Join(env.WorkDir, "state", "shop.example.com"))
			env.Setenv("AWS_EC2_METADATA_DISABLED", "true")
			env.Setenv("GCE_METADATA_HOST", "127.0.0.1:1")

			// Only these programs are on the PATH, so that no kops of this machine takes part.
			tools := filepath.Join(env.WorkDir, ".tools")
			env.Setenv("PATH", filepath.Dir(program)+":"+tools)
			errs := []error{os.Mkdir(tools, 0o755), os.CopyFS(env.WorkDir, examples)}
			for _, name := range []string{"cat", "cp", "grep", "sed", "sh", "sleep", "touch"} {
				path, err := exec.LookPath(name)
				errs = append(errs, err, os.Symlink(path, filepath.Join(tools, name)))
			}
			return errors.Join(errs...)
		},
	})
}

// exits runs a program and wants the given exit code: "! exec" would take a crash too.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	if exit, ok := errors.AsType[*exec.ExitError](ts.Exec(args[1], args[2:]...)); ok {
		code = exit.ExitCode()
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}

// await waits for a file to exist.
func await(ts *testscript.TestScript, _ bool, args []string) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if _, err := os.Stat(ts.MkAbs(args[0])); err == nil {
			return
		}
	}
	ts.Fatalf("%s did not appear", args[0])
}

// substitute, given FILE OLD NEW, replaces the first OLD in the file. In both, \n is a line end.
func substitute(ts *testscript.TestScript, _ bool, args []string) {
	text, old := ts.ReadFile(args[0]), strings.ReplaceAll(args[1], `\n`, "\n")
	if !strings.Contains(text, old) {
		ts.Fatalf("%s does not hold %q", args[0], old)
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(strings.Replace(text, old, strings.ReplaceAll(args[2], `\n`, "\n"), 1)), 0o644))
}
