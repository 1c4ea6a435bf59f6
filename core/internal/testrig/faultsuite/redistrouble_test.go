package faultsuite_test

import (
	"context"
	"fmt"
	"hash/crc32"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/faultsuite"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
	"github.com/tierlock/tierlock/core/redislease"
)

const poolSize = 4

// fillPool keeps every connection of the client's pool until ctx ends, as BLPOPs would.
func fillPool(ctx context.Context, client *redis.Client) {
	var users sync.WaitGroup
	for range poolSize {
		users.Go(func() {
			conn := client.Conn()
			defer conn.Close()
			for ctx.Err() == nil && conn.Ping(ctx).Err() != nil {
				time.Sleep(time.Millisecond)
			}
			<-ctx.Done()
		})
	}
	users.Wait()
}

func fillMemory(server *testredis.Server) (heal func()) {
	server.Do("CONFIG", "SET", "maxmemory", "1")
	return func() { server.Do("CONFIG", "SET", "maxmemory", "0") }
}

// startsSomething says what a Redis whose memory is full refuses.
func startsSomething(use faultsuite.Use, _ string) bool {
	return use != faultsuite.Keep && use != faultsuite.KeepPermit && use != faultsuite.Replay
}

func TestTroubleInOneRedis(t *testing.T) {
	t.Parallel()
	var server *testredis.Server // in the test's process
	var client *redis.Client     // in each worker
	faultsuite.RunTroubles(t, faultsuite.Harness{
		Start: func(t *testing.T) faultsuite.Store {
			server = testredis.Start(t, testredis.Config{})
			return faultsuite.Store{Addrs: []string{server.Addr}}
		},
		Connect: func(_ *testing.T, link faultsuite.Link) core.Backend {
			client = redis.NewClient(&redis.Options{Addr: link.Addrs[0], PoolSize: poolSize})
			return redislease.New(client)
		},
	},
		faultsuite.SlowLink,
		faultsuite.LargeResults,
		faultsuite.Trouble{Name: "full pool", Worker: func(ctx context.Context, _ *core.Locker) { fillPool(ctx, client) }},
		faultsuite.Trouble{Name: "memory full", Store: func() func() { return fillMemory(server) }, Touches: startsSomething},
	)
}

func TestTroubleInOneShard(t *testing.T) {
	t.Parallel()
	const victim = 1
	var cluster *testredis.Cluster
	onVictim := func(_ faultsuite.Use, key string) bool {
		tag := fmt.Sprintf("{%02x}", byte(crc32.ChecksumIEEE([]byte(key))))
		return cluster.Owner(cluster.Slot(tag)) == victim
	}
	faultsuite.RunTroubles(t, faultsuite.Harness{
		Start: func(t *testing.T) faultsuite.Store {
			// By default the other masters stop serving once they agree that one has failed.
			cluster = testredis.StartCluster(t, testredis.Config{Durable: true, Args: []string{"--cluster-require-full-coverage", "no"}})
			return faultsuite.Store{Addrs: cluster.Addrs()}
		},
		Connect: func(_ *testing.T, link faultsuite.Link) core.Backend { return redislease.New(clusterClient(link)) },
	},
		faultsuite.Trouble{Name: "dead shard", Touches: onVictim, Store: func() func() {
			cluster.Masters[victim].Kill()
			return cluster.Masters[victim].Start
		}},
		faultsuite.Trouble{Name: "frozen shard", Touches: onVictim, Store: func() func() {
			cluster.Masters[victim].Pause()
			return cluster.Masters[victim].Resume
		}},
	)
}
