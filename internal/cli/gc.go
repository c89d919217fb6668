package cli

import (
	"os"
	"runtime/debug"
)

// shortRunGC is for a command that mostly parses and prints, and then ends: it saves a sixth of the CPU time.
const shortRunGC = 300

// setGCPercent trades memory against CPU time, unless the user has done so with GOGC.
func setGCPercent(percent int) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(percent)
	}
}
