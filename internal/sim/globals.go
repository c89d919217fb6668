package sim

import (
	"net/http"
	"os"
	"sync"

	"k8s.io/kops/pkg/featureflag"
	"k8s.io/kops/util/pkg/vfs"

	"github.com/kops-karpenter/kops-karpenter/internal/cloud"
	"github.com/kops-karpenter/kops-karpenter/internal/kopsgraph"
)

// oneWorld is held while a World has the globals.
var oneWorld sync.Mutex

func (w *World) takeGlobals() {
	oneWorld.Lock()
	w.undo = append(w.undo, oneWorld.Unlock, w.forgetLookups)
	w.forgetLookups()

	swap(w, &vfs.Context, vfs.NewTestingVFSContext())
	swap(w, &http.DefaultClient, &http.Client{Transport: cloud.Transport(w.answerDownload)})
	if featureflag.ImageDigest.Enabled() {
		featureflag.ParseFlags("-ImageDigest")
		w.undo = append(w.undo, func() { featureflag.ParseFlags("+ImageDigest") })
	}
	// kOps would copy these into the control plane's manifests.
	for _, name := range []string{"S3_ENDPOINT", "S3_REGION", "S3_ACCESS_KEY_ID", "S3_SECRET_ACCESS_KEY"} {
		if value, set := os.LookupEnv(name); set {
			_ = os.Unsetenv(name) // It fails only for a malformed name.
			w.undo = append(w.undo, func() { _ = os.Setenv(name, value) })
		}
	}
}

func (w *World) forgetLookups() {
	// A stand-in hash that reached a real update would leave its nodes unable to boot.
	kopsgraph.ForgetFileHashes()
	w.simulator.Forget()
}

func swap[T any](w *World, global *T, value T) {
	previous := *global
	*global = value
	w.undo = append(w.undo, func() { *global = previous })
}
