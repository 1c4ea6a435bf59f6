//go:build unix

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/examples/internal/redisserver"
	"github.com/tierlock/tierlock/examples/internal/sale"
)

var binDir string

func TestMain(m *testing.M) {
	// Only TestSaleThatGoesWrongFails starts shops from the test's own binary.
	// Their Lockers share nothing, so they protect nothing.
	sale.Play(func(_ context.Context, namespace, _ string, _, _ *redis.Client) (*core.Locker, error) {
		return core.New(namespace, core.InProcess())
	})
	var err error
	if binDir, err = os.MkdirTemp("", "flashsale"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(binDir)
	m.Run()
}

var install = sync.OnceValue(func() error {
	cmd := exec.Command("go", "install", "-buildvcs=false", ".")
	cmd.Env = append(os.Environ(), "GOBIN="+binDir)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("go install: %w\n%s", err, output)
	}
	return nil
})

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func need(t *testing.T, program string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		if os.Getenv("TIERLOCK_REQUIRE_SERVERS") == "1" {
			t.Fatal(err)
		}
		t.Skipf("%s is not on PATH", program)
	}
}

func startRedis(t *testing.T) (*redisserver.Server, *redis.Client) {
	t.Helper()
	need(t, "redis-server")
	server, err := redisserver.Start(t.Context())
	check(t, err)
	t.Cleanup(server.Close)
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr})
	t.Cleanup(func() { _ = rdb.Close() })
	return server, rdb
}

// A session is the installed program, run in an empty folder as a terminal's
// foreground job.
type session struct {
	t      *testing.T
	cmd    *exec.Cmd
	stdout *bufio.Reader
	read   []byte
	stderr strings.Builder
}

func start(t *testing.T, args ...string) *session {
	t.Helper()
	return startWithPath(t, os.Getenv("PATH"), args...)
}

func startWithPath(t *testing.T, path string, args ...string) *session {
	t.Helper()
	check(t, install())
	s := &session{t: t, cmd: exec.CommandContext(t.Context(), filepath.Join(binDir, "flashsale"), args...)}
	s.cmd.Dir = t.TempDir()
	s.cmd.Env = append(os.Environ(), "PATH="+path)
	s.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	s.cmd.Stderr = &s.stderr
	stdout, err := s.cmd.StdoutPipe()
	check(t, err)
	s.stdout = bufio.NewReader(stdout)
	check(t, s.cmd.Start())
	t.Cleanup(func() { _ = s.cmd.Wait() })
	return s
}

// readUntil reports whether the output reached text before it ended.
func (s *session) readUntil(text string) bool {
	for len(s.read) < len(text) || string(s.read[len(s.read)-len(text):]) != text {
		b, err := s.stdout.ReadByte()
		if err != nil {
			return false
		}
		s.read = append(s.read, b)
	}
	return true
}

// await returns the output up to the end of text.
func (s *session) await(text string) string {
	s.t.Helper()
	if !s.readUntil(text) {
		_ = s.cmd.Wait()
		s.t.Fatalf("no %q in:\n%s\n%s", text, s.read, &s.stderr)
	}
	return string(s.read)
}

func (s *session) signal(sig syscall.Signal) {
	s.t.Helper()
	check(s.t, syscall.Kill(-s.cmd.Process.Pid, sig))
}

// finish checks the exit status, and that nothing is left behind.
func (s *session) finish(wantStatus int) (stdout, stderr string) {
	s.t.Helper()
	s.readUntil("\x00")
	_ = s.cmd.Wait() // also waits for the shops, which share stderr
	stdout, stderr = string(s.read), s.stderr.String()
	status := s.cmd.ProcessState.ExitCode()
	if status != wantStatus {
		s.t.Fatalf("the exit status is %d, want %d:\n%s\n%s", status, wantStatus, stdout, stderr)
	}
	if files, _ := os.ReadDir(s.cmd.Dir); len(files) > 0 {
		s.t.Errorf("it left the files %v", files)
	}
	if status >= 0 { // after SIGKILL they have ended, but somebody else reaps them
		for _, shop := range regexp.MustCompile(`process (\d+)\n`).FindAllStringSubmatch(stdout, -1) {
			if pid, _ := strconv.Atoi(shop[1]); !errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) {
				s.t.Errorf("it left process %d", pid)
			}
		}
	}
	return stdout, stderr
}

// watchRedis connects to the Redis that the output names. The function that it
// returns waits for that server to end.
func watchRedis(t *testing.T, output string) (expectGone func()) {
	t.Helper()
	conn, err := net.Dial("tcp", match(t, output, `^  Redis +(\S+)`)[0])
	check(t, err)
	return func() {
		t.Helper()
		defer conn.Close()
		check(t, conn.SetDeadline(time.Now().Add(30*time.Second)))
		if _, err := conn.Read(make([]byte, 1)); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Error("it left its Redis running")
		}
	}
}

// match returns the groups of a pattern, in which ^ and $ match at each line.
func match(t *testing.T, output, pattern string) []string {
	t.Helper()
	found := regexp.MustCompile("(?m)" + pattern).FindStringSubmatch(output)
	if found == nil {
		t.Fatalf("no %s in:\n%s", pattern, output)
	}
	return found[1:]
}

func number(t *testing.T, text string) float64 {
	t.Helper()
	n, err := strconv.ParseFloat(strings.ReplaceAll(text, ",", ""), 64)
	check(t, err)
	return n
}

// figures reads a row of the table, which has a column for each [sale.Way].
func figures(t *testing.T, output, name string) (row [4]float64) {
	t.Helper()
	for i, cell := range match(t, output, `^ +`+regexp.QuoteMeta(name)+strings.Repeat(` +([\d,]+)(?: ms)?`, len(row))+`$`) {
		row[i] = number(t, cell)
	}
	return row
}
