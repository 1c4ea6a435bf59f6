package testserver

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"testing"
	"time"
)

// nobody is the user and group of an unprivileged command that root starts.
const nobody = 65534

// forking keeps a socket that only tries a port out of a new process, where it
// would hold the port until the exec.
var forking sync.Mutex

// A Command says how to run a program.
type Command struct {
	Path string
	Args []string
	Env  []string // added to this process's
	Dir  string
	// Unprivileged runs the program as nobody if the test runs as root. Use
	// it instead of a server's own flag for that, which would let the server
	// outlive a test binary that is killed. See [UnprivilegedDir].
	Unprivileged bool
	// Ready, if set, is called after each start until it returns nil.
	Ready func(context.Context) error
	// StopSignal asks the program to end. The default is SIGTERM.
	StopSignal os.Signal
}

// A Process is a program that can be ended and started again. On Linux it dies
// with the test binary, however that ends.
type Process struct {
	// Command may be changed before the next Start.
	Command Command

	tb     testing.TB
	output tail
	cmd    *exec.Cmd
	ended  chan struct{}
}

// Start runs a server and waits until it is ready. It is killed when the test
// ends, and the last of its output is logged if the test failed.
func Start(tb testing.TB, c Command) *Process {
	tb.Helper()
	p := &Process{Command: c, tb: tb}
	tb.Cleanup(func() {
		p.Kill()
		if output := p.output.last(2 << 10); tb.Failed() && output != "" {
			tb.Logf("%s ended with:\n%s", filepath.Base(c.Path), output)
		}
	})
	p.Start()
	return p
}

// Run runs a program to its end, such as one that prepares a data folder.
func Run(tb testing.TB, c Command) {
	tb.Helper()
	Start(tb, c).Wait()
}

// Wait waits for the program to end by itself, and fails the test unless it succeeded.
func (p *Process) Wait() {
	p.tb.Helper()
	select {
	case <-p.ended:
	case <-time.After(Patience):
		p.tb.Fatalf("%s still runs after %v", p.Command.Path, Patience)
	}
	if !p.cmd.ProcessState.Success() {
		p.tb.Fatalf("%s: %v\n%s", p.Command.Path, p.cmd.ProcessState, p.Output())
	}
}

// Start runs the program unless it is running, and waits until it is ready.
func (p *Process) Start() {
	p.tb.Helper()
	p.Launch()
	if p.Command.Ready == nil {
		return
	}
	if err := poll(p.ended, p.Command.Ready); err != nil {
		p.tb.Fatalf("waiting for %s: %v", p.Command.Path, err)
	}
}

// Launch is Start without the wait, for servers that are only ready together.
func (p *Process) Launch() {
	p.tb.Helper()
	if p.Running() {
		return
	}
	c := p.Command
	cmd := exec.Command(c.Path, c.Args...)
	cmd.Env = append(os.Environ(), c.Env...)
	cmd.Dir = c.Dir
	cmd.Stdout, cmd.Stderr = &p.output, &p.output
	cmd.WaitDelay = 5 * time.Second // for its own children, which share the pipe
	cmd.SysProcAttr = attributes(c.Unprivileged && os.Geteuid() == 0)

	started, ended := make(chan error), make(chan struct{})
	go func() {
		// Linux kills the child when the thread that started it ends.
		runtime.LockOSThread()
		defer close(ended)
		forking.Lock()
		err := cmd.Start()
		forking.Unlock()
		started <- err
		if err == nil {
			_ = cmd.Wait() // the outcome is in ProcessState
		}
	}()
	if err := <-started; err != nil {
		p.tb.Fatal(err)
	}
	p.cmd, p.ended = cmd, ended
}

// Running reports whether the program has been started and has not ended.
func (p *Process) Running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return p.cmd != nil
	}
}

// Ended is closed when the latest run of the program has ended.
func (p *Process) Ended() <-chan struct{} { return p.ended }

// Kill ends the program with SIGKILL, and waits for that.
func (p *Process) Kill() {
	if p.Running() {
		_ = p.cmd.Process.Kill() // it may have just ended
		<-p.ended
	}
}

// Stop asks the program to end, and waits for that.
func (p *Process) Stop() {
	p.tb.Helper()
	if !p.Running() {
		return
	}
	if p.cmd.Process.Signal(cmp.Or[os.Signal](p.Command.StopSignal, syscall.SIGTERM)) != nil {
		p.Kill()
	}
	select {
	case <-p.ended:
	case <-time.After(Patience):
		p.tb.Fatalf("%s still runs %v after it was asked to stop", p.Command.Path, Patience)
	}
}

// Restart is Kill and then Start.
func (p *Process) Restart() {
	p.tb.Helper()
	p.Kill()
	p.Start()
}

// Pause freezes the program, but not its children, with SIGSTOP. On a system
// without that signal it skips the test.
func (p *Process) Pause() {
	p.tb.Helper()
	if !canPause {
		p.tb.Skipf("%s cannot pause a process", runtime.GOOS)
	}
	if err := pause(p.cmd.Process); err != nil {
		p.tb.Fatalf("pausing %s: %v", p.Command.Path, err)
	}
}

// Resume undoes Pause.
func (p *Process) Resume() {
	p.tb.Helper()
	if err := resume(p.cmd.Process); err != nil {
		p.tb.Fatalf("resuming %s: %v", p.Command.Path, err)
	}
}

// Output returns the last 64 KiB that the program printed, over all its runs.
func (p *Process) Output() string { return p.output.last(tailSize) }

const tailSize = 64 << 10

// A tail keeps the end of what is written to it.
type tail struct {
	mu   sync.Mutex
	data []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.data = append(t.data, p...)
	t.data = t.data[max(0, len(t.data)-tailSize):]
	return len(p), nil
}

func (t *tail) last(n int) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return string(t.data[max(0, len(t.data)-n):])
}
