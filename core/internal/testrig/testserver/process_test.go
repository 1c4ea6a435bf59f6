package testserver_test

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

// An echo is a child that serves Addr itself, or through a child of its own.
type echo struct {
	Addr   string
	Nested bool
}

func startEcho(t *testing.T, e echo) *testserver.Process {
	t.Helper()
	command := testserver.Self(t, e)
	command.Ready = testserver.Listening(e.Addr)
	return testserver.Start(t, command)
}

// playEcho does not return in a child.
func playEcho(t *testing.T) {
	e, ok := testserver.Child[echo](t)
	if !ok {
		return
	}
	if e.Nested {
		<-startEcho(t, echo{Addr: e.Addr}).Ended()
		t.FailNow()
	}
	listener, err := net.Listen("tcp", e.Addr)
	for err == nil {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil {
			go func() { _, _ = io.Copy(conn, conn) }()
		}
	}
	t.Fatal(err)
}

func ask(addr string, within time.Duration) error {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(within))
	_, _ = conn.Write([]byte{0})
	_, err = conn.Read([]byte{0})
	return err
}

func TestPauseResumeStopRestart(t *testing.T) {
	playEcho(t)
	addr := testserver.Addr(t)
	p := startEcho(t, echo{Addr: addr})
	p.Pause()
	if err := ask(addr, 50*time.Millisecond); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("paused: got %v, want a timeout", err)
	}
	p.Resume()
	if err := ask(addr, testserver.Patience); err != nil {
		t.Errorf("resumed: %v", err)
	}
	p.Stop()
	if p.Running() || ask(addr, testserver.Patience) == nil {
		t.Error("it runs after Stop")
	}
	p.Restart()
	if err := ask(addr, testserver.Patience); err != nil {
		t.Errorf("restarted: %v", err)
	}
}

func TestServerDiesWithAKilledTest(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has a parent-death signal")
	}
	playEcho(t)
	addr := testserver.Addr(t)
	startEcho(t, echo{Addr: addr, Nested: true}).Kill()
	testserver.Await(t, "the orphan to die", func(ctx context.Context) error {
		if testserver.Listening(addr)(ctx) == nil {
			return errors.New("it still listens")
		}
		return nil
	})
}

func TestMissingServer(t *testing.T) {
	if _, ok := testserver.Child[struct{}](t); ok {
		testserver.Find(t, "tierlock-no-such-server")
		return
	}
	for required, want := range map[string]string{"": "--- SKIP", "1": "--- FAIL"} {
		command := testserver.Self(t, struct{}{})
		command.Args = append(command.Args, "-test.v")
		command.Env = append(command.Env, "TIERLOCK_REQUIRE_SERVERS="+required)
		p := testserver.Start(t, command)
		<-p.Ended()
		if got := p.Output(); !strings.Contains(got, want) || !strings.Contains(got, "no-such-server is missing") {
			t.Errorf("TIERLOCK_REQUIRE_SERVERS=%s: want %s, got:\n%s", required, want, got)
		}
	}
}

func TestPortsAreDistinct(t *testing.T) {
	seen := map[int]bool{}
	for range 500 { // enough that chance alone would repeat one
		port := testserver.Port(t)
		if seen[port] {
			t.Fatalf("got %d twice", port)
		}
		seen[port] = true
	}
}
