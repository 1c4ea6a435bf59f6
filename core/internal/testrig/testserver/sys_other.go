//go:build !unix

package testserver

import (
	"errors"
	"os"
	"syscall"
)

const canPause = false

func attributes(bool) *syscall.SysProcAttr { return nil }
func pause(*os.Process) error              { return errors.ErrUnsupported }
func resume(*os.Process) error             { return errors.ErrUnsupported }
