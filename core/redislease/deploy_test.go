package redislease

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

// A pair is two processes that take turns with one key.
type pair struct {
	t      *testing.T
	a, b   *peer
	key    string
	epoch  int64 // of the latest grant
	rounds int
}

func newPair(t *testing.T, client func() redis.UniversalClient, opts ...Option) *pair {
	return &pair{t: t, a: newPeer(t, client(), opts...), b: newPeer(t, client(), opts...), key: "}stock"}
}

func (p *pair) rises(epoch int64) {
	p.t.Helper()
	if epoch <= p.epoch {
		p.t.Fatalf("epoch %d follows %d", epoch, p.epoch)
	}
	p.epoch = epoch
}

// through leaves a holder, a waiter, a stamp and a record in Redis while event
// happens, and then checks that each goes on as if it had not.
func (p *pair) through(event func()) {
	t, a, b := p.t, p.a, p.b
	t.Helper()
	p.rounds++
	record := p.key + strconv.Itoa(p.rounds)
	for n := 0; bucketOf(record) != bucketOf(p.key); n++ {
		record = fmt.Sprint(p.key, p.rounds, "/", n)
	}

	stamp, err := b.Stamp(t.Context(), record)
	check(t, err)
	held := a.hold(p.key)
	p.rises(held.Epoch)
	waiter := b.queue(p.key)
	a.mustSwap(record, "", "claim")

	event()
	b = p.b // the event may have reopened it
	// Clients take a moment to find a new master.
	testserver.Await(t, "both clients", func(ctx context.Context) error {
		_, err := b.Acquire(ctx, core.AcquireRequest{Ticket: waiter, Queue: true})
		return errors.Join(err, a.renew(held))
	})

	if got := b.swap(record, "", "rival"); got.Swapped || !got.Live || string(got.Data) != "claim" {
		t.Fatalf("a second claim gave %+v", got)
	}
	a.mustSwap(record, "claim", "result")
	if got := b.swap(record, "", "rival"); got.Swapped || got.Live || string(got.Data) != "result" {
		t.Fatalf("a replay gave %+v", got)
	}
	if valid, err := b.Validate(t.Context(), record, stamp); !valid {
		t.Fatalf("the stamp is not valid: %v", err)
	}

	b.awaitNotices(waiter)
	check(t, a.release(held.Ticket))
	notice, granted := b.noticeFor(waiter), b.ask(waiter)
	if !granted.Granted || (notice.Epoch != 0 && notice.Epoch != granted.Epoch) {
		t.Fatalf("after the notice %+v, asking gave %+v", notice, granted)
	}
	p.rises(granted.Epoch)

	next := b.ticket(p.key)
	yielded, err := b.Yield(t.Context(), core.YieldRequest{
		Release: core.ReleaseRequest{Ticket: waiter}, Acquire: core.AcquireRequest{Ticket: next, Queue: true},
	})
	if err != nil || yielded.Lost || !yielded.Acquire.Granted {
		t.Fatalf("yielding to nobody gave %+v, %v", yielded, err)
	}
	p.rises(yielded.Acquire.Epoch)
	check(t, b.release(next))
}

func nothing() {}

// replicated waits until replica has all that master has now.
func replicated(t *testing.T, master, replica *testredis.Server) {
	t.Helper()
	offset := master.Stat("master_repl_offset")
	testserver.Await(t, "the replica", func(context.Context) error {
		if got := replica.Stat("slave_repl_offset"); got < offset {
			return fmt.Errorf("it is at %d of %d", got, offset)
		}
		return nil
	})
}

func TestStandalone(t *testing.T) {
	t.Parallel()
	testredis.Each(t, func(t *testing.T, config testredis.Config) {
		config.Durable = true
		server := testredis.Start(t, config)
		for protocol := 2; protocol <= 3; protocol++ {
			p := newPair(t, func() redis.UniversalClient {
				return newClient(t, redis.Options{Addr: server.Addr, Protocol: protocol, DB: protocol})
			})
			p.through(nothing)
			p.through(func() { server.Do("SCRIPT", "FLUSH") })
			p.through(func() { p.b.resubscribes(server.Restart) })
		}
	})
}

func TestEmptyRestart(t *testing.T) {
	t.Parallel()
	testredis.Each(t, func(t *testing.T, config testredis.Config) {
		server := testredis.Start(t, config)
		p := newPeer(t, server.Client())
		stamp, err := p.Stamp(t.Context(), "watched")
		check(t, err)
		before := p.hold("k")
		server.Restart()

		if after := p.hold("k"); after.Epoch <= before.Epoch {
			t.Errorf("epoch %d follows %d", after.Epoch, before.Epoch)
		}
		if err := p.renew(before); !errors.Is(err, core.ErrLost) {
			t.Errorf("renewing gave %v", err)
		}
		_, err = p.Stamp(t.Context(), "watched") // another reader
		check(t, err)
		if valid, err := p.Validate(t.Context(), "watched", stamp); valid || err != nil {
			t.Errorf("validating gave %v, %v", valid, err)
		}
	})
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	testredis.Each(t, func(t *testing.T, config testredis.Config) {
		t.Parallel()
		group := testredis.StartSentinel(t, config)
		options := group.Options()
		options.RouteRandomly = true
		readsReplicas := redis.NewFailoverClusterClient(options)
		t.Cleanup(func() { _ = readsReplicas.Close() })

		p := &pair{t: t, key: "k", a: newPeer(t, readsReplicas), b: newPeer(t, group.Client())}
		p.through(nothing)
		p.through(func() {
			replicated(t, group.Master, group.Replica)
			p.b.resubscribes(group.Failover)
		})
		p.a, p.b = p.b, p.a
		p.through(nothing)
	})
}

func TestCluster(t *testing.T) {
	t.Parallel()
	testredis.Each(t, func(t *testing.T, config testredis.Config) {
		t.Parallel()
		cluster := testredis.StartReplicatedCluster(t, config)
		client := func(options redis.ClusterOptions) func() redis.UniversalClient {
			return func() redis.UniversalClient {
				options := options
				options.Addrs = cluster.Addrs()
				c := redis.NewClusterClient(&options)
				t.Cleanup(func() { _ = c.Close() })
				return c
			}
		}
		pairs := []*pair{
			newPair(t, client(redis.ClusterOptions{})),
			newPair(t, client(redis.ClusterOptions{Protocol: 2, RouteRandomly: true})),
			newPair(t, client(redis.ClusterOptions{}), WithReplicaAcks(1, 4*time.Second)),
		}
		slot := cluster.Slot(pairs[0].a.lockKey(pairs[0].key))

		for _, p := range pairs {
			p.through(func() {
				for _, master := range cluster.Masters {
					master.Do("SCRIPT", "FLUSH")
				}
			})
			// Whole rounds at each stage of a migration, beside one that spans it.
			inner := &pair{t: t, a: newPeer(t, p.a.backend.client), b: p.a, key: sameBucket(p.key)}
			stages := 0
			p.through(func() {
				cluster.Migrate(slot, func() {
					if stages++; stages <= 6 { // each may leave another key to move
						inner.rounds = p.rounds + 100*stages
						inner.through(nothing)
					}
				})
			})
			if stages < 2 {
				t.Fatalf("the migration had %d stages", stages)
			}
			for _, master := range cluster.Masters {
				deleteRecords(t, master)
			}
		}

		p := pairs[1]
		p.rounds += 1000
		p.through(func() {
			owner := cluster.Owner(slot)
			replicated(t, cluster.Masters[owner], cluster.Replicas[owner])
			cluster.Failover(owner)
			p.b = p.b.reopen() // whether its subscription was on that node is left to chance
		})
		for i, p := range []*pair{pairs[0], pairs[2]} {
			p.b, p.rounds = p.b.reopen(), 2000*(i+1)
			testserver.Await(t, "the new master", func(ctx context.Context) error {
				_, errA := p.a.Validate(ctx, p.key, 1)
				_, errB := p.b.Validate(ctx, p.key, 1)
				return errors.Join(errA, errB)
			})
			p.through(nothing)
		}
	})
}

// sameBucket returns another key with key's hash tag.
func sameBucket(key string) string {
	for n := 0; ; n++ {
		if other := "other" + strconv.Itoa(n); bucketOf(other) == bucketOf(key) {
			return other
		}
	}
}

func deleteRecords(t *testing.T, server *testredis.Server) {
	for _, key := range server.Admin.Keys(t.Context(), "*:once:*").Val() {
		server.Do("DEL", key)
	}
}

// A proxy in front of a cluster looks like this: one address, and slots.
func TestPlainClientOfOneNodeWithSlots(t *testing.T) {
	t.Parallel()
	bus := strconv.Itoa(testserver.Port(t))
	server := testredis.Start(t, testredis.Config{Args: []string{"--cluster-enabled", "yes", "--cluster-port", bus}})
	server.Do("CLUSTER", "ADDSLOTSRANGE", "0", "16383")
	testserver.Await(t, "the cluster", func(ctx context.Context) error { return server.Admin.Set(ctx, "k", "", 0).Err() })
	newPair(t, func() redis.UniversalClient { return server.Client() }).through(nothing)
}

func TestEpochsRiseWhileTheSlotKeepsMoving(t *testing.T) {
	t.Parallel()
	cluster := testredis.StartCluster(t, testredis.Config{})
	ctx, stop := context.WithCancel(t.Context())
	var (
		wg       sync.WaitGroup
		inside   sync.Mutex
		latest   int64
		sections = make(chan struct{})
	)
	defer wg.Wait()
	defer stop()
	for range 3 {
		p := newPeer(t, cluster.Client())
		wg.Go(func() {
			// As core does: ask until granted, and try again after an error.
			for ticket := p.ticket("k"); ctx.Err() == nil; {
				got, err := p.Acquire(ctx, core.AcquireRequest{Ticket: ticket, Queue: true})
				if err != nil || !got.Granted {
					continue
				}
				if !inside.TryLock() {
					t.Error("two holders")
					return
				}
				if got.Epoch <= latest {
					t.Errorf("epoch %d follows %d", got.Epoch, latest)
				}
				latest = got.Epoch
				select {
				case sections <- struct{}{}:
				case <-time.After(time.Millisecond):
				}
				inside.Unlock()
				for err = errors.ErrUnsupported; err != nil && ctx.Err() == nil; {
					err = p.Release(ctx, core.ReleaseRequest{Ticket: ticket})
				}
				ticket = p.ticket("k")
			}
		})
	}
	slot := cluster.Slot(newNames("", "shop").bucketCounter(bucketOf("k")))
	for range 4 {
		cluster.Migrate(slot, func() {
			for range 10 {
				await(t, sections)
			}
		})
	}
}

func TestOpenRefuses(t *testing.T) {
	client := newClient(t, redis.Options{Addr: testserver.Addr(t)})
	for want, b := range map[string]*Backend{
		"client is nil":          New(nil),
		"Redis client is nil":    New((*redis.Client)(nil)),
		"WithReplicaAcks(0, 1s)": New(client, WithReplicaAcks(0, time.Second)),
		"WithReplicaAcks(1, 0s)": New(client, WithReplicaAcks(1, 0)),
		"cannot tell which":      New(wrapper{client}, WithReplicaAcks(1, time.Second)),
	} {
		if _, err := b.Open(core.Settings{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
