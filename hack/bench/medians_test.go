//go:build e2e && linux

package bench

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

var runs = flag.Int("runs", 5, "how often each program does the work of BenchmarkMedians and BenchmarkWait")

// BenchmarkMedians judges the targets that are too close for a single run.
func BenchmarkMedians(b *testing.B) {
	install(b, lab.KopsKarpenter, lab.StockKops)
	r := &results{costs: map[run]cost{}}
	for _, c := range []struct {
		groups int
		work   string
		args   []string
		says   string
	}{
		{1, preview, updateArgs, noChanges},
		{100, preview, updateArgs, noChanges},
		{300, rolling, rollingArgs, groupName(299)},
	} {
		b.Run(fmt.Sprint("stock/", c.groups), func(b *testing.B) {
			labs := map[lab.Program]*lab.Lab{}
			both := []lab.Program{lab.KopsKarpenter, lab.StockKops}
			for _, program := range both {
				l := lab.New(b)
				l.StartAWS()
				execute(l, program, "create", "-f", specOf(l, c.groups).File())
				execute(l, program, append(updateArgs, "--yes")...)
				labs[program] = l
			}
			r.alternate(*runs, c.groups, c.work, both, func(program lab.Program) lab.Result {
				return execute(labs[program], program, c.args...).Says(c.says)
			})
		})
	}
	r.printTargets(os.Stdout, []target{
		{"CPU of a preview of 1 group, to stock's", ours(1, preview), stock(1, preview), cpu, ratio, 0.8},
		{"Peak memory of that, to stock's", ours(1, preview), stock(1, preview), memory, ratio, 1.05},
		{"CPU of a preview of 100 groups, to stock's", ours(100, preview), stock(100, preview), cpu, ratio, 0.07},
		{"CPU of a rolling-update preview of 300 groups, to stock's", ours(300, rolling), stock(300, rolling), cpu, ratio, 1},
	})
}

// alternate has the programs do the work in turn, so that the machine's load bears on all alike, and records the medians.
func (r *results) alternate(runs, groups int, work string, programs []lab.Program, do func(lab.Program) lab.Result) {
	costs := map[lab.Program][]cost{}
	for range runs {
		for _, program := range programs {
			costs[program] = append(costs[program], costOf(do(program)))
		}
	}
	for _, program := range programs {
		r.add(run{program, groups, work}, cost{cpu: median(costs[program], cpu), peakMiB: median(costs[program], memory)})
	}
}

func median(costs []cost, figure func(cost) float64) float64 {
	var figures []float64
	for _, c := range costs {
		figures = append(figures, figure(c))
	}
	slices.Sort(figures)
	return figures[len(figures)/2]
}

// install has the lab run fresh copies of the programs that it finds.
// Linux maps 20 MiB more of a binary that the linker has just written than of a copy.
func install(b *testing.B, programs ...lab.Program) {
	for _, program := range programs {
		source, err := program.Path()
		if err != nil {
			continue
		}
		path := filepath.Join(b.TempDir(), string(program))
		if err := copyProgram(path, source); err != nil {
			b.Fatal(err)
		}
		b.Setenv("LAB_"+strings.ToUpper(strings.ReplaceAll(string(program), "-", "_")), path)
	}
}

// copyProgram does not read the file whole, since a child's peak memory starts from this process's.
func copyProgram(to, from string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }() // It was only read.
	target, err := os.OpenFile(to, os.O_CREATE|os.O_WRONLY, 0o700)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}
