// Package startup holds the garbage collector back while packages initialize, which saves a fifth of the start-up's CPU time.
// Karpenter's packages parse their CRDs then, and the small heap would be collected several times over.
//
// Go initializes a package as soon as its imports allow, so this one must import nothing else.
package startup

import "runtime/debug"

var percent = debug.SetGCPercent(-1)

// Done gives the collector its setting back.
func Done() { debug.SetGCPercent(percent) }
