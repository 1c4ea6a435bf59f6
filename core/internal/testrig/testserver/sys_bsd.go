//go:build unix && !linux

package testserver

import (
	"os"
	"syscall"
)

func dieWithParent(*syscall.SysProcAttr) {}
func awaitStop(*os.Process)              {}
