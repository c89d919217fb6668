//go:build e2e && linux

package bench

import (
	"fmt"
	"io"
	"slices"

	"github.com/kops-karpenter/kops-karpenter/tests/lab"
)

type results struct {
	costs map[run]cost
	sizes []int
}

func (r *results) add(key run, c cost) {
	r.costs[key] = c
	if !slices.Contains(r.sizes, key.groups) {
		r.sizes = append(r.sizes, key.groups)
	}
}

func cpu(c cost) float64        { return c.cpu }
func wait(c cost) float64       { return c.wait }
func memory(c cost) float64     { return c.peakMiB }
func requests(c cost) float64   { return float64(c.requests) }
func cloudCalls(c cost) float64 { return float64(c.cloudCalls) }
func inFlight(c cost) float64   { return float64(c.inFlight) }

func (r *results) print(w io.Writer) {
	fmt.Fprintln(w, "\nEach cell is kops-karpenter's figure, then stock's.")
	fmt.Fprintln(w, "\n| Work | Groups | CPU s | Peak MiB | Requests | Not to S3 | Most in flight |\n|---|---|---|---|---|---|---|")
	for _, work := range []string{apply, preview, edit, rolling, render} {
		for _, groups := range r.sizes {
			cell := func(figure func(cost) float64, format string) string {
				text := ""
				for i, program := range []lab.Program{lab.KopsKarpenter, lab.StockKops} {
					if c, ok := r.costs[run{program, groups, work}]; ok {
						text += []string{"", " / "}[i] + fmt.Sprintf(format, figure(c))
					}
				}
				return text
			}
			if cell(cpu, "%f") != "" {
				fmt.Fprintf(w, "| %s | %d | %s | %s | %s | %s | %s |\n", work, groups,
					cell(cpu, "%.2f"), cell(memory, "%.0f"), cell(requests, "%.0f"), cell(cloudCalls, "%.0f"), cell(inFlight, "%.0f"))
			}
		}
	}
	r.printTargets(w, []target{
		{"Requests per added group, preview", ours(100, preview), ours(10, preview), requests, func(a, b float64) float64 { return (a - b) / 90 }, 3},
		{"CPU of `--yes` for one edit among 100, to stock's", ours(100, edit), stock(100, edit), cpu, ratio, 1},
		{"Requests of that, to stock's", ours(100, edit), stock(100, edit), requests, ratio, 1},
		{"Peak memory of a preview of 300 groups, to stock's", ours(300, preview), stock(300, preview), memory, ratio, 1.25},
		{"Peak memory of `--yes` with 300 groups, to stock's", ours(300, edit), stock(300, edit), memory, ratio, 1.25},
		{"Cloud calls of a rolling-update preview, 300 groups to 1", ours(300, rolling), ours(1, rolling), cloudCalls, ratio, 1},
		{"CPU of a first `--yes`, 1,000 groups on one subnet to 100", ours(1000, apply), ours(100, apply), cpu, ratio, 12},
		{"CPU of `version`, to stock's", ours(0, version), stock(0, version), cpu, ratio, 1.5},
		{"CPU of `--help`, to stock's", ours(0, help), stock(0, help), cpu, ratio, 1.5},
	})
}

// target is a limit on two runs' figures combined.
type target struct {
	name    string
	a, b    run
	figure  func(cost) float64
	combine func(a, b float64) float64
	limit   float64
}

func ours(groups int, work string) run  { return run{lab.KopsKarpenter, groups, work} }
func stock(groups int, work string) run { return run{lab.StockKops, groups, work} }
func ratio(a, b float64) float64        { return a / b }

// printTargets leaves out a target whose runs were not made.
func (r *results) printTargets(w io.Writer, targets []target) {
	fmt.Fprintln(w, "\n| Measure | From | Result | At most | |\n|---|---|---|---|---|")
	for _, target := range targets {
		a, haveA := r.costs[target.a]
		b, haveB := r.costs[target.b]
		if !haveA || !haveB {
			continue
		}
		result, verdict := target.combine(target.figure(a), target.figure(b)), "met"
		if result > target.limit {
			verdict = "**missed**"
		}
		fmt.Fprintf(w, "| %s | %.4g and %.4g | %.3g | %g | %s |\n", target.name, target.figure(a), target.figure(b), result, target.limit, verdict)
	}
}
