package integration

import (
	"flag"
	"os"
	"os/exec"
	goruntime "runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/samber/lo"
	"k8s.io/klog/v2"

	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
)

// sharded says that no test was chosen, so that TestShards runs them all.
var sharded bool

func TestMain(m *testing.M) {
	klog.SetLogger(logr.Discard())
	// As in the command. The tests of package cloudup run without it, as a program that uses the library does.
	kopsgraph.CacheFileHashes()
	flag.Parse()
	if sharded = flag.Lookup("test.run").Value.String()+flag.Lookup("test.skip").Value.String() == "" && !*updateExpected; sharded {
		must(0, flag.Set("test.run", "^TestShards$"))
	}
	os.Exit(m.Run())
}

// TestShards shares the other tests out among one process for each CPU.
func TestShards(t *testing.T) {
	if !sharded {
		t.Skip("some tests were chosen, and run in this process")
	}
	// Go keeps a result for as long as the files that this process read stay the same.
	readTree(t, ".")
	readTree(t, "../../docs")
	names := lo.Without(strings.Fields(string(must(exec.Command(os.Args[0], "-test.list=^Test").Output()))), t.Name())
	if len(names) == 0 {
		t.Fatal("no tests were listed")
	}
	for shard, tests := range lo.GroupBy(names, func(name string) int { return slices.Index(names, name) % goruntime.GOMAXPROCS(0) }) {
		t.Run(strconv.Itoa(shard), func(t *testing.T) {
			t.Parallel()
			process := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^("+strings.Join(tests, "|")+")$",
				"-test.v="+strconv.FormatBool(testing.Verbose()), "-test.timeout="+flag.Lookup("test.timeout").Value.String())
			process.Stdout, process.Stderr = t.Output(), t.Output()
			if err := process.Run(); err != nil {
				t.Error(err)
			}
		})
	}
}
