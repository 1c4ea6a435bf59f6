package testserver

import (
	"os"
	"syscall"
)

func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }

// awaitStop returns when every thread of p has stopped, which is a little after
// the signal was sent, or when p has ended.
func awaitStop(p *os.Process) {
	const byPID = 1
	for errno := syscall.EINTR; errno == syscall.EINTR; {
		_, _, errno = syscall.Syscall6(syscall.SYS_WAITID, byPID, uintptr(p.Pid), 0,
			syscall.WSTOPPED|syscall.WEXITED|syscall.WNOWAIT, 0, 0)
	}
}
