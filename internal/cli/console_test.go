package cli

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"
	"k8s.io/kops/pkg/instancegroups"
)

func TestProgress(t *testing.T) {
	for terminal, want := range map[bool]string{
		false: "Tasks: 2 of 9 done\nslow\n",
		true:  "\r\x1b[KTasks: 0 of 9 done\r\x1b[KTasks: 1 of 9 done\r\x1b[KTasks: 2 of 9 done\r\x1b[Kslow\n\r\x1b[K",
	} {
		synctest.Test(t, func(t *testing.T) {
			var out strings.Builder
			c := newConsole(&out)
			c.terminal = terminal
			for done := range 3 {
				c.Tasks(done, 9)
				time.Sleep(progressInterval * 2 / 3)
			}
			c.say("slow", 0)
			c.Tasks(9, 9)
			if diff := cmp.Diff(want, out.String()); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestABannerIsOneLineOnce(t *testing.T) {
	var out strings.Builder
	file, flush, err := newConsole(&out).TakeStdout()
	if err != nil {
		t.Fatal(err)
	}
	const banner = "\n**********\n\nToo old.\nUpgrade\n\n**********\n\n"
	fmt.Fprint(file, banner+"context set\n"+banner+"last")
	flush()
	if diff := cmp.Diff("warning: kOps says: Too old. Upgrade\ncontext set\nlast\n", out.String()); diff != "" {
		t.Error(diff)
	}
}

func TestOnlyTheLogOfKopsRollerIsShown(t *testing.T) {
	var out strings.Builder
	newConsole(&out).TakeLog()
	defer klog.ClearLogger()
	klog.Info("from a library")
	utilruntime.HandleError(fmt.Errorf("from a library"))
	for range 2 {
		if err := new(instancegroups.RollingUpdateCluster).RollingUpdate(t.Context(), nil, nil); err != nil {
			t.Fatal(err)
		}
	}
	if diff := cmp.Diff("Cloud Instance Group length is zero. Not doing a rolling-update.\n", out.String()); diff != "" {
		t.Error(diff)
	}
}
