//go:build unix

package testserver

import (
	"os"
	"syscall"
)

const canPause = true

func attributes(asNobody bool) *syscall.SysProcAttr {
	attr := new(syscall.SysProcAttr)
	dieWithParent(attr)
	if asNobody {
		attr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return attr
}

func pause(p *os.Process) error {
	if err := p.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	awaitStop(p)
	return nil
}

func resume(p *os.Process) error { return p.Signal(syscall.SIGCONT) }
