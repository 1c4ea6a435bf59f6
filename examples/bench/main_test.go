package main

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tierlock/tierlock/examples/bench/internal/ledger"
)

const (
	asCommand = "TIERLOCK_BENCH_AS_COMMAND"
	docPath   = "../../docs/performance.md"
)

func TestMain(m *testing.M) {
	playRoles()
	if os.Getenv(asCommand) != "" {
		main()
		return
	}
	// Or each child of a test with -race would sleep for a second as it exits.
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0 halt_on_error=1")
	os.Exit(m.Run())
}

// need skips the test if err says that a server is not installed, or has no disk.
func need(t *testing.T, err error) {
	t.Helper()
	missing := errors.Is(err, exec.ErrNotFound) || errors.Is(err, ledger.ErrInMemory)
	if missing && os.Getenv("TIERLOCK_REQUIRE_SERVERS") != "1" {
		t.Skip(err)
	}
	if err != nil {
		t.Fatal(err)
	}
}

func needProgram(t *testing.T, name string) {
	t.Helper()
	_, err := exec.LookPath(name)
	need(t, err)
}

// command is the benchmark as a user runs it.
func command(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), self, args...)
	cmd.Env = append(os.Environ(), asCommand+"=1")
	return cmd
}

func expect(t *testing.T, cmd *exec.Cmd, status int, texts ...string) {
	t.Helper()
	output, _ := cmd.CombinedOutput()
	if got := cmd.ProcessState.ExitCode(); got != status {
		t.Fatalf("exit status %d, want %d:\n%s", got, status, output)
	}
	for _, text := range texts {
		if !bytes.Contains(output, []byte(text)) {
			t.Errorf("no %q in:\n%s", text, output)
		}
	}
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// copyPage copies the real page, with or without its samples.
func copyPage(t *testing.T, samples bool) string {
	t.Helper()
	dir := t.TempDir()
	paths := []string{docPath}
	if samples {
		paths = append(paths, sibling(docPath, ".json"))
	}
	for _, path := range paths {
		if err := os.WriteFile(filepath.Join(dir, filepath.Base(path)), []byte(read(t, path)), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(dir, filepath.Base(docPath))
}

func sibling(page, extension string) string { return strings.TrimSuffix(page, ".md") + extension }

func TestWitnessCatchesALockThatDoesNotExclude(t *testing.T) {
	t.Parallel()
	needProgram(t, "redis-server")
	page := copyPage(t, false)
	expect(t, command(t, "-rows=control", "-rounds=1", "-duration=1s", "-write", page),
		1, "sync.Mutex does not exclude: the witness saw")
	if _, err := os.Stat(sibling(page, ".json")); err == nil {
		t.Error("the failed row was published")
	}
}

func TestWritePublishesTheRowsThatRan(t *testing.T) {
	t.Parallel()
	needProgram(t, "redis-server")
	page := copyPage(t, false)
	expect(t, command(t, "-rows=solo", "-rounds=1", "-duration=10ms", "-write", page), 0, "| rueidislock |", "| best other ")
	text := read(t, page)
	_, solo, _ := strings.Cut(text, "\n| solo ")
	if solo, _, _ = strings.Cut(solo, "\n"); !strings.Contains(solo, "×") || !strings.Contains(text, "TBD") || !strings.Contains(text, hardware()) {
		t.Errorf("want figures for solo alone, and the hardware:\n%s", text)
	}
	if chart := read(t, sibling(page, ".svg")); !strings.Contains(chart, ">rueidislock<") {
		t.Errorf("no bar for a peer in:\n%s", chart)
	}
}

func TestProfile(t *testing.T) {
	t.Parallel()
	needProgram(t, "redis-server")
	dir := filepath.Join(t.TempDir(), "new")
	expect(t, command(t, "-rows=solo,http", "-contenders=tierlock", "-goroutines=1", "-processes=1",
		"-rounds=1", "-duration=10ms", "-profile", dir), 0)
	for _, name := range []string{"solo-tierlock.pprof", "http-tierlock.pprof"} {
		if !strings.HasPrefix(read(t, filepath.Join(dir, name)), "\x1f\x8b") {
			t.Errorf("%s is not a gzipped profile", name)
		}
	}
}

func TestMissingServerSkipsItsRow(t *testing.T) {
	t.Parallel()
	redisServer, err := exec.LookPath("redis-server")
	need(t, err)
	path := t.TempDir()
	run := func() *exec.Cmd {
		cmd := command(t, "-rows=etcd,solo", "-contenders=tierlock", "-rounds=1", "-duration=10ms")
		cmd.Env = append(cmd.Env, "PATH="+path)
		return cmd
	}
	expect(t, run(), 1, "Skipped etcd", "Skipped solo", "nothing ran")
	if err := os.Symlink(redisServer, filepath.Join(path, "redis-server")); err != nil {
		t.Fatal(err)
	}
	expect(t, run(), 0, `Skipped etcd: exec: "etcd"`, "### solo")
}

func TestNothingIsLeftBehind(t *testing.T) {
	for _, c := range []struct {
		row, server string
		signal      syscall.Signal
	}{
		{"stock-1ms", "redis-server", syscall.SIGINT},
		{"http", "redis-server", syscall.SIGTERM},
		{"etcd", "etcd", syscall.SIGINT},
		{"etcd", "etcd", syscall.SIGKILL},
	} {
		t.Run(c.row+"/"+c.signal.String(), func(t *testing.T) {
			t.Parallel()
			needProgram(t, c.server)
			temp, err := os.MkdirTemp("", "bench") // t.TempDir is closed to the servers' user
			need(t, err)
			defer os.RemoveAll(temp)
			need(t, os.Chmod(temp, 0o755))

			// Every descendant inherits this pipe, so it ends when the last one does.
			ended, alive, err := os.Pipe()
			need(t, err)
			defer ended.Close()
			profiles := t.TempDir()
			cmd := command(t, "-rows", c.row, "-duration=1m", "-goroutines=1", "-processes=2", "-profile", profiles)
			cmd.Env, cmd.ExtraFiles = append(cmd.Env, "TMPDIR="+temp), []*os.File{alive}
			cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
			progress, err := cmd.StderrPipe()
			need(t, err)
			need(t, cmd.Start())
			need(t, alive.Close())
			if line, _ := bufio.NewReader(progress).ReadString('\n'); !strings.Contains(line, "round 1") {
				t.Fatalf("no trial began: %q", line)
			}
			// The workers run once one has opened its profile and the board's file is gone.
			need(t, until(t.Context(), func() bool {
				opened, _ := os.ReadDir(profiles)
				boards, _ := filepath.Glob(filepath.Join(temp, boardFile+"*"))
				return len(opened) > 0 && len(boards) == 0
			}))

			need(t, syscall.Kill(-cmd.Process.Pid, c.signal)) // the whole group, as a terminal does
			if err := cmd.Wait(); err == nil {
				t.Error("an interrupted run succeeded")
			}
			need(t, ended.SetReadDeadline(time.Now().Add(time.Minute)))
			if _, err := io.ReadAll(ended); err != nil {
				t.Fatalf("a process is still running: %v", err)
			}
			if left, _ := os.ReadDir(temp); len(left) > 0 {
				t.Errorf("files are left: %v", left)
			}
		})
	}
}
