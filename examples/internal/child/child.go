// Package child starts processes that end with this one, however it ends.
//
// A child is this same program, started again in a role. Its standard input is
// a pipe that only the parent holds open, so the operating system tells it of
// the parent's end even after SIGKILL.
package child

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"time"
)

// grace is how long a child has to end by itself.
const grace = 3 * time.Second

// A Process is a running child.
type Process struct {
	cmd      *exec.Cmd
	lifeline io.Closer
	done     chan struct{}
}

// Start runs this program again, where [Play] with the same role receives arg.
// Whatever the child prints goes to stdout and stderr.
func Start(role, arg string, stdout, stderr io.Writer) (*Process, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	return StartProgram(self, role, arg, stdout, stderr)
}

// StartProgram is [Start] for another build of this program.
func StartProgram(program, role, arg string, stdout, stderr io.Writer) (*Process, error) {
	cmd := exec.Command(program)
	cmd.Env = append(os.Environ(), variable(role)+"="+arg)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	cmd.WaitDelay = grace
	// Ctrl-C reaches only the parent, which then stops its children in order.
	cmd.SysProcAttr = ownGroup()
	lifeline, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p := &Process{cmd: cmd, lifeline: lifeline, done: make(chan struct{})}
	go func() {
		_ = cmd.Wait() // a child that fails says why on stderr
		close(p.done)
	}()
	return p, nil
}

// Play returns at once unless this process was started in role. If it was, Play
// calls run and exits. The context ends when the parent calls [Process.Stop] or dies.
func Play(role string, run func(ctx context.Context, arg string) error) {
	arg, ok := os.LookupEnv(variable(role))
	if !ok {
		return
	}
	_ = os.Unsetenv(variable(role)) // or its own children would take the role too
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		cancel()
		time.Sleep(grace)
		os.Exit(1)
	}()
	if err := run(ctx, arg); err != nil && ctx.Err() == nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func variable(role string) string { return "TIERLOCK_EXAMPLE_" + strings.ToUpper(role) }

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Stop ends the process and waits for that. It may be called more than once.
func (p *Process) Stop() {
	_ = p.lifeline.Close()
	select {
	case <-p.done:
	case <-time.After(grace):
		_ = p.cmd.Process.Kill()
		<-p.done
	}
}
