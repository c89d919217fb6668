package lab

import (
	"strings"
	"testing"
)

func TestCheckScript(t *testing.T) {
	for _, c := range []struct {
		boot  string
		noDNS bool
		want  string
	}{
		{"{NodeupConfigHash: h, APIServerIPs: [10.0.9.9, 10.0.0.4]}", true, ""},
		{"{NodeupConfigHash: h}", false, ""},
		{"{NodeupConfigHash: h}", true, "API addresses []"},
		{"{NodeupConfigHash: h, APIServerIPs: [10.0.9.9]}", true, `the load balancer has ["10.0.0.4"]`},
		{"{NodeupConfigHash: old, APIServerIPs: [10.0.0.4]}", true, "hash"},
	} {
		script := "cat > conf/kube_env.yaml << '__EOF_KUBE_ENV'\n" + c.boot + "\n__EOF_KUBE_ENV\n"
		err := checkScript(script, "h", c.noDNS, []string{"10.0.0.4"})
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.boot, err, c.want)
		}
	}
}
