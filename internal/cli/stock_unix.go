//go:build unix

package cli

import (
	"fmt"
	"os"
	"syscall"
)

// execProgram replaces this process, so that the streams, signals and exit status are the program's own.
func execProgram(path string, args []string) error {
	err := syscall.Exec(path, append([]string{path}, args...), os.Environ())
	return fmt.Errorf("running %s: %w", path, err)
}
