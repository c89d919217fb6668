package live

import (
	"testing"
	"time"

	"github.com/samber/lo"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestBaseline(t *testing.T) {
	now := time.Now()
	pod := func(restarts int32, ago time.Duration, ready bool) *corev1.Pod {
		return &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{{Kind: "StatefulSet", Name: "db", Controller: new(true)}}},
			Status: corev1.PodStatus{
				Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: lo.Ternary(ready, corev1.ConditionTrue, corev1.ConditionFalse)}},
				ContainerStatuses: []corev1.ContainerStatus{{
					RestartCount: restarts, LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{FinishedAt: metav1.NewTime(now.Add(-ago))}},
				}},
			},
		}
	}
	well, looping := pod(0, time.Hour, true), pod(5, time.Second, false)
	for name, c := range map[string]struct {
		old    []*corev1.Pod
		blamed bool
	}{
		"it ran well":                      {[]*corev1.Pod{well}, true},
		"it has just got over one crash":   {[]*corev1.Pod{pod(1, time.Minute, true)}, true},
		"it has restarted over the months": {[]*corev1.Pod{pod(40, 24*time.Hour, true)}, true},
		"one pod of three crashes":         {[]*corev1.Pod{well, well, looping}, true},
		"two pods of three crash":          {[]*corev1.Pod{well, looping, looping}, false},
	} {
		ran := Baseline{}
		if ran.Note(c.old, now); ran.Crashes(looping, now) != c.blamed {
			t.Errorf("%s: a crash on a new node counts: %t", name, !c.blamed)
		}
	}
}
