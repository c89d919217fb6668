package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Program is the file name of a program that the lab runs. It is found through the variable LAB_<NAME>
// (LAB_KOPS_KARPENTER, LAB_KUBE_APISERVER), or else in the checkout's bin folder, or else on the PATH.
type Program string

// The programs that "make e2e" builds.
const (
	KopsKarpenter Program = "kops-karpenter"
	StockKops     Program = "kops"
	Channels      Program = "channels"
	Karpenter     Program = "controller"
	GCEKarpenter  Program = "gcecontroller"
)

// Path finds the program.
func (p Program) Path() (string, error) {
	variable := "LAB_" + strings.ToUpper(strings.ReplaceAll(string(p), "-", "_"))
	if path := os.Getenv(variable); path != "" {
		return filepath.Abs(path)
	}
	if root, err := Root(); err == nil {
		if path, err := exec.LookPath(filepath.Join(root, "bin", string(p))); err == nil {
			return path, nil
		}
	}
	path, err := exec.LookPath(string(p))
	if err != nil {
		return "", fmt.Errorf(`%s is neither in bin/ nor on the PATH: run the tests with "make e2e", or set %s`, p, variable)
	}
	return path, nil
}

// Root returns the top folder of the checkout.
func Root() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the working directory is outside the checkout")
}
