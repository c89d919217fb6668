package lab

import "net"

// RequireLoopbackOnly stops the test unless it runs in a network namespace that has only loopback, as hack/loopback-only.sh makes it.
func (l *Lab) RequireLoopbackOnly(why string) {
	l.t.Helper()
	interfaces, err := net.Interfaces()
	l.must(err)
	for _, i := range interfaces {
		if i.Flags&net.FlagUp != 0 && i.Flags&net.FlagLoopback == 0 {
			l.t.Fatalf("this test can reach a network through %s, and %s: run it with hack/loopback-only.sh", i.Name, why)
		}
	}
}
