package testredis

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

// MasterName is what a [Sentinel] calls its group.
const MasterName = "tierlock"

// A Sentinel is a master, a replica and one sentinel. It fails over only when
// told to, so that a busy machine causes no surprises.
type Sentinel struct {
	// Master and Replica change places in a failover.
	Master, Replica *Server
	Watcher         *Server

	tb testing.TB
}

// StartSentinel starts the three servers, and waits until they work together.
func StartSentinel(tb testing.TB, c Config) *Sentinel {
	tb.Helper()
	if !c.AtLeast(tb, 7) {
		tb.Skip("a sentinel can't be kept from tilting on a busy machine before Redis 7")
	}
	s := &Sentinel{Master: Start(tb, c), tb: tb}
	s.Replica = s.Master.Replica()
	file := filepath.Join(tb.TempDir(), "sentinel.conf")
	settings := fmt.Sprintf(`sentinel monitor %[1]s 127.0.0.1 %[2]s 1
sentinel known-replica %[1]s 127.0.0.1 %[3]s
sentinel down-after-milliseconds %[1]s 600000
sentinel failover-timeout %[1]s 10000
`, MasterName, s.Master.port, s.Replica.port)
	if err := os.WriteFile(file, []byte(settings), 0o600); err != nil {
		tb.Fatal(err)
	}
	s.Watcher = start(tb, c, []string{file, "--sentinel"})
	// A sentinel that was starved of CPU would otherwise do nothing for 30 s.
	s.Watcher.Do("SENTINEL", "DEBUG", "tilt-trigger", "600000", "info-period", "500")
	return s
}

// Options returns default options for a client of the group.
func (s *Sentinel) Options() *redis.FailoverOptions {
	return &redis.FailoverOptions{MasterName: MasterName, SentinelAddrs: []string{s.Watcher.Addr}}
}

// Client returns a new client with default options.
func (s *Sentinel) Client() *redis.Client {
	c := redis.NewFailoverClient(s.Options())
	s.tb.Cleanup(func() { _ = c.Close() })
	return c
}

// Addrs returns the address of every server, the sentinel's first.
func (s *Sentinel) Addrs() []string { return []string{s.Watcher.Addr, s.Master.Addr, s.Replica.Addr} }

// Failover kills the master, has the sentinel promote the replica, and brings
// the old master back as its replica. Writes that the replica lacked are lost.
func (s *Sentinel) Failover() {
	s.tb.Helper()
	s.Master.Kill()
	s.Master, s.Replica = s.Replica, s.Master
	testserver.Await(s.tb, "the sentinel to promote the replica", func(ctx context.Context) error {
		state := redis.NewMapStringStringCmd(ctx, "SENTINEL", "MASTER", MasterName)
		if err := s.Watcher.Admin.Process(ctx, state); err != nil || state.Val()["port"] == s.Master.port {
			return err
		}
		// This is refused while a failover runs or the replica isn't known to be well.
		return fmt.Errorf("not yet: %v", s.Watcher.Admin.Do(ctx, "SENTINEL", "FAILOVER", MasterName))
	})
	// It must not be a master for a moment: a client may still have its address.
	args := s.Replica.Command.Args
	s.Replica.Command.Args = append(args[:len(args):len(args)], "--replicaof", "127.0.0.1", s.Master.port)
	s.Replica.Start()
	s.Replica.Command.Args = args
	s.Replica.awaitSync(s.Master)
}
