package child

import "syscall"

// dieWithParent covers the case that a keeper is itself killed.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
