package render

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/kops-karpenter/kops-karpenter/pkg/provider/aws"
	"github.com/kops-karpenter/kops-karpenter/pkg/provider/gce"
)

func TestParseTaint(t *testing.T) {
	for text, want := range map[string]corev1.Taint{
		"a=b:NoSchedule":         {Key: "a", Value: "b", Effect: corev1.TaintEffectNoSchedule},
		"x.io/a:NoExecute":       {Key: "x.io/a", Effect: corev1.TaintEffectNoExecute},
		"a=:PreferNoSchedule":    {Key: "a", Effect: corev1.TaintEffectPreferNoSchedule},
		"a=b":                    {},
		"a=b:noschedule":         {},
		"a=b=c:NoSchedule":       {},
		":NoSchedule":            {},
		"a={{ .X }}:NoSchedule":  {},
		"a:NoSchedule:NoExecute": {},
	} {
		if got, err := parseTaint(text); (err == nil) != (want.Key != "") || err == nil && got != want {
			t.Errorf("%q gives %v, %v", text, got, err)
		}
	}
}

func FuzzParseTaint(f *testing.F) {
	f.Add("x.io/a=b:NoSchedule")
	f.Add("a=:NoExecute")
	f.Fuzz(func(t *testing.T, text string) {
		taint, err := parseTaint(text)
		if err != nil {
			return
		}
		if again, err := parseTaint(taint.ToString()); err != nil || again != taint || len(validation.IsQualifiedName(taint.Key)) > 0 {
			t.Errorf("%q gives %v, and that gives %v, %v", text, taint, again, err)
		}
	})
}

func TestParseEviction(t *testing.T) {
	got, err := parseEviction(" memory.available < 1Gi,,containerfs.available<5%,nodefs.available<7.5%")
	if want := map[string]string{"memory.available": "1Gi", "nodefs.available": "7.5%"}; err != nil || !maps.Equal(got, want) {
		t.Errorf("got %v, %v", got, err)
	}
	for _, bad := range []string{"memory.available", "memory.available>1Gi", "<1Gi", "memory.available<-1", "nodefs.available<101%", "nodefs.available<NaN%", "a<1e999999999"} {
		if _, err := parseEviction(bad); err == nil {
			t.Errorf("%q was taken", bad)
		}
	}
}

func FuzzParseEviction(f *testing.F) {
	f.Add("memory.available<100Mi,nodefs.available<10%")
	f.Add("pid.available<1e3, imagefs.inodesFree < 0.5%")
	f.Fuzz(func(t *testing.T, text string) {
		thresholds, err := parseEviction(text)
		if err != nil {
			return
		}
		var entries []string
		for _, signal := range slices.Sorted(maps.Keys(thresholds)) {
			entries = append(entries, signal+"<"+thresholds[signal])
		}
		if again, err := parseEviction(strings.Join(entries, ",")); err != nil || !maps.Equal(again, thresholds) {
			t.Errorf("%q gives %v, and that gives %v, %v", text, thresholds, again, err)
		}
	})
}

// An image that passes must split into parts that are not empty, and on GCE into at most two, or kOps would end the process.
func FuzzCheckImage(f *testing.F) {
	for _, seed := range []string{"ami-0a1", "ssm:/a/b", "ubuntu/images/noble-*", "example.com:project/image-1", "a/b/c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, image string) {
		owner, name, hasOwner := strings.Cut(image, "/")
		if (aws.Provider{}).CheckImage(image) == nil && !strings.HasPrefix(image, "ssm:") && (owner == "" || hasOwner && name == "" || strings.Contains(image, "://")) {
			t.Errorf("AWS takes %q", image)
		}
		if (gce.Provider{}).CheckImage(image) == nil && (owner == "" || hasOwner && name == "" || strings.ContainsAny(name, "/ \n")) {
			t.Errorf("GCE takes %q", image)
		}
	})
}

func TestFormatDuration(t *testing.T) {
	for duration, want := range map[time.Duration]string{
		48 * time.Hour: "48h", 90 * time.Minute: "1h30m", 10 * time.Minute: "10m", time.Hour + 10*time.Second: "1h0m10s", time.Millisecond: "1s",
	} {
		if got := formatDuration(duration); got != want {
			t.Errorf("%v is written %s, want %s", duration, got, want)
		}
	}
}
