package child

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
)

// A Server is another program, run by [Keep].
type Server struct {
	*Process
	output bytes.Buffer
}

// Keep runs a program that knows nothing of this package. A child stands
// between the two, and kills the program when this process ends.
// The error wraps [exec.ErrNotFound] if the program is not on PATH.
func Keep(program string, args ...string) (*Server, error) {
	path, err := exec.LookPath(program)
	if err != nil {
		return nil, err
	}
	argv, err := json.Marshal(append([]string{path}, args...))
	if err != nil {
		return nil, err
	}
	s := new(Server)
	if s.Process, err = Start("keeper", string(argv), &s.output, &s.output); err != nil {
		return nil, err
	}
	return s, nil
}

// Output waits for the program to end, and returns all that it printed.
func (s *Server) Output() string {
	<-s.done
	return strings.TrimSpace(s.output.String())
}

// Playing the keeper during init means that Keep needs no hook in main. It also
// starts the program from the main thread, which Linux's death signal is tied to.
func init() {
	Play("keeper", func(ctx context.Context, arg string) error {
		var argv []string
		if err := json.Unmarshal([]byte(arg), &argv); err != nil {
			return err
		}
		cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		cmd.SysProcAttr = dieWithParent()
		return cmd.Run()
	})
}
