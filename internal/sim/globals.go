package sim

import (
	"net/http"
	"os"
	"sync"
	_ "unsafe" // For go:linkname.

	ec2types "github.com/aws/aws-sdk-go-v2/service/ec2/types"
	"k8s.io/kops/pkg/featureflag"
	"k8s.io/kops/upup/pkg/fi/cloudup/awsup"
	"k8s.io/kops/util/pkg/vfs"
)

// kOps remembers file hashes and instance types for the life of the process, and has no call to forget them.
// A stand-in hash that reached a real update would leave its nodes unable to boot. TestStandInsDoNotOutliveTheWorld guards these names.

//go:linkname fileHashes k8s.io/kops/pkg/assets.downloadedFileHashes
var fileHashes sync.Map

//go:linkname machineTypes k8s.io/kops/upup/pkg/fi/cloudup/awsup.machineTypeInfo
var machineTypes map[ec2types.InstanceType]*awsup.AWSMachineTypeInfo

// oneWorld is held while a World has the globals.
var oneWorld sync.Mutex

func (w *World) takeGlobals() {
	oneWorld.Lock()
	w.undo = append(w.undo, oneWorld.Unlock, forgetLookups)
	forgetLookups()

	swap(w, &vfs.Context, vfs.NewTestingVFSContext())
	swap(w, &http.DefaultClient, &http.Client{Transport: transport(w.answerDownload)})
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

func forgetLookups() {
	fileHashes.Clear()
	machineTypes = nil
}

func swap[T any](w *World, global *T, value T) {
	previous := *global
	*global = value
	w.undo = append(w.undo, func() { *global = previous })
}
