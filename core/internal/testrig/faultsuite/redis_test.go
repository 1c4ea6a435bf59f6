package faultsuite_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/faultsuite"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
	"github.com/tierlock/tierlock/core/redislease"
)

// lag is how much of its master's past a replica lacks when it takes over.
const lag = 300 * time.Millisecond

func TestRedis(t *testing.T) {
	t.Parallel()
	testredis.Each(t, func(t *testing.T, config testredis.Config) {
		t.Parallel()
		faultsuite.Run(t, faultsuite.Harness{
			Start: func(t *testing.T) faultsuite.Store {
				config.Durable = true
				server := testredis.Start(t, config)
				return faultsuite.Store{Addrs: []string{server.Addr}, Faults: []faultsuite.Fault{
					{Name: "restart", Inject: server.Restart},
					{Name: "empty restart", Inject: server.RestartEmpty, Lossy: true},
					{Name: "SCRIPT FLUSH", Inject: func() { server.Do("SCRIPT", "FLUSH") }},
					{Name: "frozen server", Inject: func() {
						server.Pause()
						time.Sleep(1200 * time.Millisecond)
						server.Resume()
					}},
				}}
			},
			Connect: func(_ *testing.T, link faultsuite.Link) core.Backend {
				return redislease.New(redis.NewClient(&redis.Options{Addr: link.Addrs[0]}))
			},
		})
	})
}

func TestSentinel(t *testing.T) { testSentinel(t, true) }

// With acknowledgements, a failover to a stale replica excuses nothing.
func TestSentinelWithReplicaAcks(t *testing.T) {
	testSentinel(t, false, redislease.WithReplicaAcks(1, 200*time.Millisecond))
}

func testSentinel(t *testing.T, lossy bool, opts ...redislease.Option) {
	t.Parallel()
	faultsuite.Run(t, faultsuite.Harness{
		Start: func(t *testing.T) faultsuite.Store {
			group := testredis.StartSentinel(t, testredis.Config{})
			return faultsuite.Store{Addrs: group.Addrs(), Config: group.Watcher.Addr, Faults: []faultsuite.Fault{
				{Name: "failover", Lossy: lossy, Inject: func() {
					group.Replica.FallBehind()
					time.Sleep(lag)
					group.Failover()
				}},
			}}
		},
		Connect: func(_ *testing.T, link faultsuite.Link) core.Backend {
			return redislease.New(redis.NewFailoverClient(&redis.FailoverOptions{
				MasterName: testredis.MasterName, SentinelAddrs: []string{link.Config}, Dialer: link.Routes.Dial,
			}), opts...)
		},
	})
}

func TestCluster(t *testing.T) {
	t.Parallel()
	faultsuite.Run(t, faultsuite.Harness{
		Start: func(t *testing.T) faultsuite.Store {
			cluster := testredis.StartReplicatedCluster(t, testredis.Config{})
			busySlot := func() (slot int) { // where a lock is held
				testserver.Await(t, "a lock in the cluster", func(context.Context) error {
					for _, master := range cluster.Masters {
						if keys, _ := master.Do("KEYS", "*:lock:*").StringSlice(); len(keys) > 0 {
							slot = cluster.Slot(keys[0])
							return nil
						}
					}
					return errors.New("there is none")
				})
				return slot
			}
			return faultsuite.Store{Addrs: cluster.Addrs(), Faults: []faultsuite.Fault{
				{Name: "failover", Lossy: true, Inject: func() {
					shard := cluster.Owner(busySlot())
					cluster.Replicas[shard].FallBehind()
					time.Sleep(lag)
					cluster.Failover(shard)
				}},
				{Name: "slot migration", Inject: func() {
					cluster.Migrate(busySlot(), func() { time.Sleep(100 * time.Millisecond) })
				}},
			}}
		},
		Connect: func(_ *testing.T, link faultsuite.Link) core.Backend { return redislease.New(clusterClient(link)) },
	})
}

func clusterClient(link faultsuite.Link) *redis.ClusterClient {
	options := &redis.ClusterOptions{Dialer: link.Routes.Dial}
	for addr := range link.Routes {
		options.Addrs = append(options.Addrs, addr)
	}
	return redis.NewClusterClient(options)
}
