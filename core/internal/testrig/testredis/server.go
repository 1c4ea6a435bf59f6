// Package testredis starts Redis and Valkey for tests, in each shape that they
// are deployed in. It follows the rules of package testserver, and is apart from
// it so that the modules of other back ends don't depend on a Redis client.
package testredis

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

// Config says which server to run, and how. The zero value is the redis-server
// on PATH, keeping nothing on disk.
type Config struct {
	Binary string
	// Durable makes the server keep what it acknowledged when it is killed.
	Durable bool
	// Args are further settings, such as "--maxmemory", "2mb".
	Args []string
}

var majorVersions sync.Map // by binary

// AtLeast reports whether the server's major version is major or later.
func (c Config) AtLeast(tb testing.TB, major int) bool {
	tb.Helper()
	path := testserver.Find(tb, cmp.Or(c.Binary, "redis-server"))
	known, ok := majorVersions.Load(path)
	if !ok {
		out, err := exec.CommandContext(context.Background(), path, "--version").Output()
		_, version, _ := strings.Cut(string(out), " v=")
		var found int
		if _, scanErr := fmt.Sscanf(version, "%d.", &found); err != nil || scanErr != nil {
			tb.Fatalf("%s --version gave %q, %v", path, out, err)
		}
		known = found
		majorVersions.Store(path, known)
	}
	return known.(int) >= major
}

// Each runs test as a subtest for the redis-server on PATH, and for each binary
// in the path list TIERLOCK_REDIS_SERVERS.
func Each(t *testing.T, test func(*testing.T, Config)) {
	t.Helper()
	for _, binary := range append([]string{"redis-server"}, filepath.SplitList(os.Getenv("TIERLOCK_REDIS_SERVERS"))...) {
		if binary != "" {
			t.Run(filepath.Base(binary), func(t *testing.T) { test(t, Config{Binary: testserver.Find(t, binary)}) })
		}
	}
}

// A Server is one Redis process. It keeps its address when it restarts.
type Server struct {
	*testserver.Process
	Addr string
	// Admin is a client for the test's own questions. It never retries.
	Admin *redis.Client

	tb     testing.TB
	config Config
	port   string
}

// Start runs a standalone server.
func Start(tb testing.TB, c Config) *Server {
	tb.Helper()
	args := []string{"--save", "", "--repl-diskless-sync-delay", "0"}
	if c.AtLeast(tb, 7) { // before that it is always on
		args = append(args, "--enable-debug-command", "local")
	}
	if c.Durable {
		// The write precedes the reply. Only a power cut would need the fsync.
		args = append(args, "--appendonly", "yes", "--appendfsync", "no")
	}
	return start(tb, c, append(args, c.Args...))
}

func start(tb testing.TB, c Config, args []string) *Server {
	tb.Helper()
	if c.Binary == "" {
		c.Binary = "redis-server"
	}
	path, port, dir := testserver.Find(tb, c.Binary), testserver.Port(tb), tb.TempDir()
	s := &Server{Addr: testserver.Loopback(port), tb: tb, config: c, port: strconv.Itoa(port)}
	s.Admin = redis.NewClient(&redis.Options{Addr: s.Addr, MaxRetries: -1, ReadTimeout: testserver.Patience})
	tb.Cleanup(func() { _ = s.Admin.Close() })
	s.Process = testserver.Start(tb, testserver.Command{
		Path: path,
		Args: append(args, "--bind", "127.0.0.1", "--port", s.port, "--dir", dir),
		Dir:  dir,
		Ready: func(ctx context.Context) error {
			// Failed dials would make the client back off, and log.
			if err := testserver.Listening(s.Addr)(ctx); err != nil {
				return err
			}
			if err := s.Admin.Ping(ctx).Err(); !redis.HasErrorPrefix(err, "NOAUTH") {
				return err
			}
			return nil
		},
	})
	return s
}

// RestartEmpty is Restart with the loss of everything on disk.
func (s *Server) RestartEmpty() {
	s.tb.Helper()
	s.Kill()
	for _, name := range []string{"appendonlydir", "appendonly.aof", "dump.rdb"} {
		if err := os.RemoveAll(filepath.Join(s.Command.Dir, name)); err != nil {
			s.tb.Fatal(err)
		}
	}
	s.Start()
}

// Client returns a new client with default options.
func (s *Server) Client() *redis.Client {
	c := redis.NewClient(&redis.Options{Addr: s.Addr})
	s.tb.Cleanup(func() { _ = c.Close() })
	return c
}

// Do runs a command that must succeed.
func (s *Server) Do(words ...string) *redis.Cmd {
	s.tb.Helper()
	args := make([]any, len(words))
	for i, word := range words {
		args[i] = word
	}
	cmd := s.Admin.Do(context.Background(), args...)
	if cmd.Err() != nil {
		s.tb.Fatalf("%s: %v", s.Addr, cmd)
	}
	return cmd
}

// Stat returns a number from INFO, such as total_commands_processed.
func (s *Server) Stat(name string) int64 {
	s.tb.Helper()
	info, _ := s.Do("INFO").Text()
	_, rest, _ := strings.Cut(info, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	n, err := strconv.ParseInt(value, 10, 64)
	if err != nil {
		s.tb.Fatalf("INFO's %s: %v", name, err)
	}
	return n
}

// Replica starts a replica of s, and waits until it is in step.
func (s *Server) Replica() *Server {
	s.tb.Helper()
	replica := Start(s.tb, s.config)
	replica.Follow(s)
	return replica
}

// Follow makes s a replica of master until it restarts, and waits until it is in step.
func (s *Server) Follow(master *Server) {
	s.tb.Helper()
	s.Do("REPLICAOF", "127.0.0.1", master.port)
	s.awaitSync(master)
}

// FallBehind keeps the replica s from hearing its master until s restarts, so
// that a failover to it loses the writes from now on.
func (s *Server) FallBehind() {
	s.tb.Helper()
	s.Do("CONFIG", "SET", "masterauth", "wrong")
	s.Do("CLIENT", "KILL", "TYPE", "master")
}

func (s *Server) awaitSync(master *Server) {
	s.tb.Helper()
	s.awaitText("master_port:"+master.port+"\r\nmaster_link_status:up", "INFO", "replication")
	// The master streams writes only after the replica's first acknowledgement,
	// so wait for one that covers something sent after the copy.
	testserver.Await(s.tb, "the replica's acknowledgement", func(ctx context.Context) error {
		sub := s.Admin.Subscribe(ctx, "testredis")
		defer sub.Close()
		if _, err := sub.Receive(ctx); err != nil {
			return err
		}
		if err := master.Admin.Publish(ctx, "testredis", "").Err(); err != nil {
			return err
		}
		_, err := sub.ReceiveTimeout(ctx, 200*time.Millisecond)
		return err
	})
	master.awaitText("port="+s.port+",state=online", "INFO", "replication")
}

// awaitText waits until the answer to a two-word command contains want.
func (s *Server) awaitText(want, command, argument string) {
	s.tb.Helper()
	testserver.Await(s.tb, fmt.Sprintf("%q from %s", want, s.Addr), func(ctx context.Context) error {
		text, err := s.Admin.Do(ctx, command, argument).Text()
		if err == nil && !strings.Contains(text, want) {
			err = fmt.Errorf("got %s", text)
		}
		return err
	})
}
