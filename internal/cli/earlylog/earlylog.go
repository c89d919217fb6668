// Package earlylog holds back what kOps logs while its packages initialize, before the flags can say whether a log is wanted.
//
// Go initializes packages in the order of their paths as soon as their imports allow, so this one must import nothing of kOps's.
package earlylog

import (
	"bytes"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"
)

var held bytes.Buffer

func init() {
	klog.SetLoggerWithOptions(logr.Discard(), klog.WriteKlogBuffer(func(entry []byte) { held.Write(entry) }))
}

// End lets klog write again, and returns what it has logged so far.
func End() string {
	klog.ClearLogger()
	return held.String()
}
