package redislease

import (
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/backendtest"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

func conform(t *testing.T, c redis.UniversalClient, opts ...Option) {
	b := New(c, opts...)
	backendtest.Run(t, backendtest.Harness{
		Backend: func(*testing.T, time.Duration) core.Backend { return b },
		Lease:   500 * time.Millisecond,
	})
}

func TestConformance(t *testing.T) {
	t.Parallel()
	// These mostly wait, so they all do that at once, whatever the number of cores.
	var wg sync.WaitGroup
	defer wg.Wait()
	run := func(name string, test func(*testing.T)) { wg.Go(func() { t.Run(name, test) }) }

	run("standalone", func(t *testing.T) {
		testredis.Each(t, func(t *testing.T, config testredis.Config) { conform(t, testredis.Start(t, config).Client()) })
	})
	run("cluster", func(t *testing.T) { conform(t, testredis.StartCluster(t, testredis.Config{}).Client()) })
	run("RESP2 with replica acks", func(t *testing.T) {
		server := testredis.Start(t, testredis.Config{})
		server.Replica()
		conform(t, newClient(t, redis.Options{Addr: server.Addr, Protocol: 2}), WithReplicaAcks(1, testserver.Patience))
	})
}
