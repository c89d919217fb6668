//go:build e2e && linux

package bench

import (
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/samber/lo"

	"github.com/kops-karpenter/kops-karpenter/tests/lab"
	"github.com/kops-karpenter/kops-karpenter/tests/lab/hooks"
)

// roundTrip is added to each request, as between a laptop and a region on another continent.
const roundTrip = 80 * time.Millisecond

var trace = flag.Bool("trace-requests", false, "print when each request of BenchmarkWait reached the cloud")

// BenchmarkWait measures how long a user waits for a cloud that is far away.
func BenchmarkWait(b *testing.B) {
	install(b, lab.KopsKarpenter, lab.StockKops)
	for _, cloud := range []string{"aws", "gce"} {
		for _, groups := range []int{1, 20} {
			b.Run(fmt.Sprint(cloud, "/", groups), func(b *testing.B) {
				labs := map[lab.Program]*lab.Lab{}
				for _, program := range []lab.Program{lab.KopsKarpenter, lab.StockKops} {
					l := startCloud(b, cloud)
					execute(l, program, "create", "-f", distantSpec(l, program, groups).File())
					execute(l, program, append(updateArgs, "--yes")...)
					labs[program] = l
				}
				timeWait(b, labs, noChanges, updateArgs...)
				timeWait(b, labs, "", append(updateArgs, "--yes")...)
			})
		}
		b.Run(cloud+"/running", func(b *testing.B) {
			l := startCloud(b, cloud)
			execute(l, lab.KopsKarpenter, "update", "cluster", "--create-kube-config=false", "-f", l.Spec().File(), "--yes")
			l.Boot()
			labs, access := map[lab.Program]*lab.Lab{lab.KopsKarpenter: l}, []string{"--use-kubeconfig", "--api-server=" + distantServer(b, l.Kube.Config.Host)}
			timeWait(b, labs, "ingress", append([]string{"status"}, access...)...)
			timeWait(b, labs, noChanges, append(access, updateArgs...)...)
			if cloud == "aws" {
				labs[lab.StockKops] = l
			}
			timeWait(b, labs, "control-plane", append([]string{"get", "instances"}, access...)...)
			timeWait(b, labs, "is ready", append([]string{"validate", "cluster"}, access...)...)
		})
	}
}

func startCloud(b *testing.B, cloud string) *lab.Lab {
	l := lab.New(b)
	if cloud == "aws" {
		// moto takes seconds to make up the spot prices of all types. It has no price list, and its answer would be tried again.
		l.StartAWS().SellOnly("c5.large", "c5.xlarge", "m5.large", "m5.xlarge")
		l.AWS.Fail(hooks.Action("GetProducts"), hooks.Fault{Status: http.StatusForbidden, Code: "AccessDeniedException"})
	} else {
		// Google's pages hold 500 items.
		l.StartGCE().SetPageSize(500)
	}
	return l
}

// distantSpec is specOf on either cloud. On GCE stock kOps gets managed instance groups, since it refuses Karpenter's.
func distantSpec(l *lab.Lab, program lab.Program, groups int) *lab.Spec {
	if l.GCE == nil {
		return specOf(l, groups)
	}
	spec := l.Spec()
	if program == lab.StockKops {
		spec.Patch(lab.ClusterName, "spec: {karpenter: null}").Patch("general", "spec: {manager: CloudGroup, minSize: 0}")
	}
	for i := range groups {
		spec.Copy("general", groupName(i)).Patch(groupName(i), "spec: {machineType: e2-standard-2}")
	}
	return spec.Remove("general").Remove("ingress")
}

// timeWait has the programs run a command in turn, and prints the medians.
func timeWait(b *testing.B, labs map[lab.Program]*lab.Lab, says string, args ...string) {
	costs := map[lab.Program][]cost{}
	for i := range *runs {
		for program, l := range labs {
			l.Hooks().Delay(roundTrip)
			l.Hooks().Reset()
			start := time.Now()
			execute(l, program, args...).Says(says)
			costs[program] = append(costs[program], cost{wait: time.Since(start).Seconds(), requests: l.Hooks().Count(nil)})
			if *trace && i == 0 && program == lab.KopsKarpenter {
				for _, r := range l.Hooks().Requests(nil) {
					fmt.Printf("%5d ms %s %s %.90s\n", r.Time.Sub(start).Milliseconds(), r.Action, r.Path, r.Params.Encode())
				}
			}
		}
	}
	words := lo.Reject(args, func(arg string, _ int) bool { return strings.HasPrefix(arg, "--") && arg != "--yes" })
	own := median(costs[lab.KopsKarpenter], wait)
	fmt.Fprintf(os.Stdout, "\n| %s | %s | %.2f s, %.0f requests |", b.Name(), strings.Join(words, " "), own, median(costs[lab.KopsKarpenter], requests))
	if other := costs[lab.StockKops]; other != nil {
		fmt.Fprintf(os.Stdout, " stock %.2f s, %.0f requests | %.2f |", median(other, wait), median(other, requests), own/median(other, wait))
	}
	fmt.Fprintln(os.Stdout)
}

// distantServer returns another address for a server, at which all that a client sends arrives late.
func distantServer(b *testing.B, address string) string {
	listener := lo.Must(net.Listen("tcp", "127.0.0.1:0"))
	b.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server := lo.Must(net.Dial("tcp", strings.TrimPrefix(address, "https://")))
			go func() { _, _ = io.Copy(client, server) }()
			go relayLate(server, client)
		}
	}()
	return "https://" + listener.Addr().String()
}

// relayLate copies until either side has gone.
func relayLate(to io.WriteCloser, from io.Reader) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 1000)
	go func() {
		defer close(packets)
		for {
			data := make([]byte, 1<<16)
			n, err := from.Read(data)
			if packets <- (packet{data[:n], time.Now().Add(roundTrip)}); err != nil {
				return
			}
		}
	}()
	for p := range packets {
		time.Sleep(time.Until(p.due))
		_, _ = to.Write(p.data)
	}
	_ = to.Close()
}
