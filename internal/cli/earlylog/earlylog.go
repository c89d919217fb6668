// Package earlylog keeps what kOps logs while its packages initialize, such as the feature flags, until the flags say whether a log is wanted.
//
// Go initializes packages in the order of their paths as soon as their imports allow, so this one must import nothing of kOps's.
package earlylog

import (
	"bytes"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
)

var entries bytes.Buffer

func init() {
	klog.SetLoggerWithOptions(logr.Discard(), klog.WriteKlogBuffer(func(entry []byte) { entries.Write(entry) }))
}

// End lets klog write again, and returns what it has logged so far.
func End() string {
	klog.ClearLogger()
	return entries.String()
}
