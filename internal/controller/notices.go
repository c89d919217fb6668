package controller

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
)

// maxNote is the longest message that the API server takes in an Event.
const maxNote = 1024

// record logs a message about an object, and makes an Event of it.
func record(ctx context.Context, recorder events.EventRecorder, object client.Object, eventType, reason, message string) {
	log.FromContext(ctx).Info(message, "reason", reason, "object", object.GetObjectKind().GroupVersionKind().Kind+"/"+object.GetName())
	recorder.Eventf(object, nil, eventType, reason, "Sync", "%s", strings.ToValidUTF8(message[:min(len(message), maxNote)], ""))
}

// notices makes the Events of the passes. A problem gets one when it appears, and none while it lasts.
type notices struct {
	recorder events.EventRecorder
	// before and now hold the reasons for which objects were blocked in the last whole pass and in this one.
	before, now map[key]string
	isPaused    bool
}

func newNotices(mgr manager.Manager) *notices {
	return &notices{recorder: mgr.GetEventRecorder(name), now: map[key]string{}}
}

func (n *notices) done(ctx context.Context, object *unstructured.Unstructured, reason, message string) {
	record(ctx, n.recorder, object, corev1.EventTypeNormal, reason, message)
}

// blocked reports an object that cannot be made as published until someone acts.
func (n *notices) blocked(ctx context.Context, object *unstructured.Unstructured, reason, message string) {
	k := keyOf(object)
	if n.before[k] != reason && n.now[k] != reason {
		record(ctx, n.recorder, object, corev1.EventTypeWarning, reason, message)
	}
	n.now[k] = reason
}

// paused reports a pass that could not tell what is published. The Event goes to the namespace that records the addon.
func (n *notices) paused(ctx context.Context, err error) {
	if !n.isPaused {
		namespace := &corev1.Namespace{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}, ObjectMeta: metav1.ObjectMeta{Name: metav1.NamespaceSystem}}
		record(ctx, n.recorder, namespace, corev1.EventTypeWarning, "SyncPaused", "No NodePool or NodeClass is changed until this is over: "+err.Error())
	}
	n.isPaused = true
}

// endPass returns the number of objects that were blocked in the pass.
func (n *notices) endPass() int {
	n.before, n.now, n.isPaused = n.now, map[key]string{}, false
	return len(n.before)
}
