package redislease

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

func TestOneCallNamesEveryShard(t *testing.T) {
	t.Parallel()
	cluster := testredis.StartReplicatedCluster(t, testredis.Config{})
	p := newPeer(t, cluster.Client())
	owner := func(key string) int { return cluster.Owner(cluster.Slot(p.lockKey(key))) }
	callAndCompare := func(ctx context.Context) error {
		_, _ = p.Validate(ctx, "k", 1) // fails until the client has the new master
		for i := range 100 {
			key := strconv.Itoa(i)
			if got, want := (clusterSession{p.session}).Shard(key), cluster.Masters[owner(key)].Addr; got != want {
				return fmt.Errorf("%q is on %q, want %q", key, got, want)
			}
		}
		return nil
	}
	check(t, callAndCompare(t.Context()))
	cluster.Failover(owner("k"))
	testserver.Await(t, "the new name", callAndCompare)
}

func TestAFailedMasterTroublesOnlyItsOwnKeys(t *testing.T) {
	t.Parallel()
	for _, fault := range []string{"dead", "frozen"} {
		t.Run(fault, func(t *testing.T) {
			t.Parallel()
			cluster := testredis.StartCluster(t, testredis.Config{})
			names := newNames("", "shop")
			var failing, healthy []string
			for i := 0; len(healthy) < 60; i++ {
				if key := strconv.Itoa(i); cluster.Owner(cluster.Slot(names.key(bucketOf(key), lockKind, key))) == 0 {
					failing = append(failing, key)
				} else {
					healthy = append(healthy, key)
				}
			}
			lease := sized(6*time.Second, 2*time.Second)
			open := func(client *redis.ClusterClient) *core.Locker {
				l, _ := openLocker(t, New(client), core.WithLease(lease), core.WithStoreTimeout(sized(5*time.Second, 2500*time.Millisecond)))
				return l
			}
			holder, quiet := open(cluster.Client()), open(cluster.Client())
			check(t, quiet.Do(t.Context(), healthy[0], noWork))
			var guards []*core.Guard
			for _, key := range slices.Concat(healthy, failing[1:]) {
				g, err := holder.Lock(t.Context(), key)
				check(t, err)
				guards = append(guards, g)
			}

			if fault == "dead" {
				cluster.Masters[0].Kill()
			} else {
				cluster.Masters[0].Pause()
				defer cluster.Masters[0].Resume()
			}
			until := time.Now().Add(sized(lease, 30*time.Second))
			var processes sync.WaitGroup
			for i, l := range []*core.Locker{quiet, open(cluster.Client())} { // the second starts now
				processes.Go(func() {
					g, err := l.Lock(t.Context(), failing[0], core.LocalOnOutage())
					if err != nil || !g.Degraded() {
						t.Errorf("process %d: a key of the failed master gave %v", i, err)
						return
					}
					_ = g.Unlock() // it had no lease
					for n := 0; n < len(healthy) || time.Now().Before(until); n++ {
						key := healthy[n%len(healthy)]
						if _, err := l.TryLock(t.Context(), key, core.LocalOnOutage()); !errors.Is(err, core.ErrBusy) {
							t.Errorf("process %d: a held key gave %v", i, err)
							return
						}
						if _, _, err := l.Once(t.Context(), key, nil, returning(nil), core.AwaitResult(time.Minute)); err != nil {
							t.Errorf("process %d: Once gave %v", i, err)
						}
						time.Sleep(20 * time.Millisecond)
					}
				})
			}
			processes.Wait()
			for _, g := range guards[:len(healthy)] {
				check(t, g.Unlock())
			}
			for _, g := range guards[len(healthy):] {
				await(t, g.Lost())
			}
		})
	}
}

func TestAProcessStartsWhileItsClientWaitsForAFrozenNode(t *testing.T) {
	t.Parallel()
	cluster := testredis.StartCluster(t, testredis.Config{})
	// The client's first node, whichever that is, is silent until thawed.
	thaw := make(chan struct{})
	var dialed atomic.Bool
	client := redis.NewClusterClient(&redis.ClusterOptions{
		Addrs: cluster.Addrs(), ReadTimeout: -1,
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			if !dialed.Swap(true) {
				conn = meteredConn{conn, func([]byte) { <-thaw }}
			}
			return conn, err
		},
	})
	t.Cleanup(func() { _ = client.Close() })
	trips := &tripCounter{}
	client.OnNewNode(func(node *redis.Client) { node.AddHook(trips) })

	l, _ := openLocker(t, New(client))
	g, err := l.Lock(t.Context(), "k")
	close(thaw)
	check(t, err)
	testserver.Await(t, "the client to take over from its stand-in", func(ctx context.Context) error {
		if check(t, l.Do(ctx, "other", noWork)); trips.n.Load() == 0 {
			return errors.New("its hooks have seen no script")
		}
		return nil
	})
	check(t, g.Unlock())
}
