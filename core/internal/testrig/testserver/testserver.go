// Package testserver runs real servers for tests, on loopback and in temporary
// folders. It knows no particular server; package testredis builds on it.
//
// Whatever takes a [testing.TB] is undone when that test ends, and fails the
// test if it can't do its job, so call it from the test's own goroutine.
package testserver

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"
)

// Patience bounds each wait for something that must happen. It is long because
// it only ever runs out in a test that fails.
const Patience = 90 * time.Second

// Missing skips the test for want of a server or the like, or fails it if
// TIERLOCK_REQUIRE_SERVERS is 1.
func Missing(tb testing.TB, what string) {
	tb.Helper()
	if os.Getenv("TIERLOCK_REQUIRE_SERVERS") == "1" {
		tb.Fatalf("%s is missing, and TIERLOCK_REQUIRE_SERVERS=1", what)
	} else {
		tb.Skipf("%s is missing", what)
	}
}

// Find returns the path of a program on PATH or, failing that, in a folder that
// matches one of the glob patterns. Otherwise it calls [Missing].
func Find(tb testing.TB, program string, folders ...string) string {
	tb.Helper()
	candidates := []string{program}
	for _, folder := range folders {
		matches, _ := filepath.Glob(filepath.Join(folder, program))
		slices.Reverse(matches) // the latest version first
		candidates = append(candidates, matches...)
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Missing(tb, program)
	return ""
}

// Port reserves a loopback TCP port until the test ends, so that a server can
// stop and come back on it.
//
// The port is below the range that the system gives to outgoing connections and
// to listeners on port 0. Other tests, in any process, keep off it because the
// UDP port of the same number is bound.
func Port(tb testing.TB) int {
	tb.Helper()
	const lowest, highest = 12000, 32000
	var err error
	for range 1000 {
		port := lowest + rand.N(highest-lowest)
		var claim net.PacketConn
		if claim, err = net.ListenPacket("udp4", Loopback(port)); err != nil {
			continue
		}
		if err = canListen(port); err != nil {
			_ = claim.Close()
			continue
		}
		tb.Cleanup(func() { _ = claim.Close() })
		return port
	}
	tb.Fatalf("no free port from %d to %d: %v", lowest, highest, err)
	return 0
}

func canListen(port int) error {
	forking.Lock()
	defer forking.Unlock()
	listener, err := net.Listen("tcp4", Loopback(port))
	if err != nil {
		return err
	}
	return listener.Close()
}

// Loopback returns "127.0.0.1:port".
func Loopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// Addr is [Loopback] of a new [Port].
func Addr(tb testing.TB) string {
	tb.Helper()
	return Loopback(Port(tb))
}

// UnprivilegedDir returns a temporary folder that belongs to the user who runs
// a [Command] that is Unprivileged. Its path is short enough for Unix sockets.
func UnprivilegedDir(tb testing.TB) string {
	tb.Helper()
	dir, err := os.MkdirTemp("", "tierlock")
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = os.RemoveAll(dir) })
	Disown(tb, dir)
	return dir
}

// Disown gives a folder and all in it to the user who runs a [Command] that is Unprivileged.
func Disown(tb testing.TB, dir string) {
	tb.Helper()
	if os.Geteuid() != 0 {
		return
	}
	err := filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		return cmp.Or(err, os.Lchown(path, nobody, nobody))
	})
	if err != nil {
		tb.Fatal(err)
	}
}

// Await calls try until it returns nil, and fails the test after [Patience].
func Await(tb testing.TB, what string, try func(context.Context) error) {
	tb.Helper()
	if err := poll(nil, try); err != nil {
		tb.Fatalf("waiting for %s: %v", what, err)
	}
}

func poll(ended <-chan struct{}, try func(context.Context) error) error {
	deadline := time.Now().Add(Patience)
	for pause := 2 * time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
		err := try(ctx)
		cancel()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("gave up after %v: %w", Patience, err)
		}
		select {
		case <-ended:
			return fmt.Errorf("the process ended: %w", err)
		case <-time.After(pause):
		}
	}
}

// Listening returns a check, for [Command.Ready], that addr accepts connections.
func Listening(addr string) func(context.Context) error {
	return func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if err != nil {
			return err
		}
		return conn.Close()
	}
}
