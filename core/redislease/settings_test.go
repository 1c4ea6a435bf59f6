package redislease

import (
	"context"
	"errors"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
)

// documentedACL returns the manual's commands: for any server, and then for a cluster.
func documentedACL(t *testing.T) (commands [][]string) {
	manual, err := os.ReadFile("../../docs/redis.md")
	check(t, err)
	for _, line := range regexp.MustCompile(`(?m)^ACL SETUSER .*`).FindAllString(string(manual), -1) {
		commands = append(commands, strings.Fields(line))
	}
	if len(commands) != 2 {
		t.Fatalf("the manual has %d ACL commands", len(commands))
	}
	return commands
}

func asUser(t *testing.T, server *testredis.Server) *redis.Client {
	return newClient(t, redis.Options{Addr: server.Addr, Username: "tierlock", Password: "PASSWORD"})
}

func nothingWasDenied(t *testing.T, server *testredis.Server) {
	t.Helper()
	entries, err := server.Admin.ACLLog(t.Context(), 100).Result()
	check(t, err)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Object, "client") { // go-redis introduces itself, if it may
			t.Errorf("%s %q was denied", entry.Reason, entry.Object)
		}
	}
}

func TestDocumentedACL(t *testing.T) {
	t.Parallel()
	acl := documentedACL(t)
	testredis.Each(t, func(t *testing.T, config testredis.Config) {
		server := testredis.Start(t, config)
		server.Replica()
		server.Do(acl[0]...)
		p := newPair(t, func() redis.UniversalClient { return asUser(t, server) }, WithReplicaAcks(1, 4*time.Second))
		p.through(nothing)
		held := p.a.hold("k")
		server.Do("CONFIG", "SET", "maxmemory", "1")
		check(t, p.a.renew(held))
		check(t, asUser(t, server).Ping(t.Context()).Err())
		nothingWasDenied(t, server)
	})
}

// People have set this ACL, from the first release's manual, so no call may need more.
func TestReleasedACL(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	server.Do(strings.Fields("ACL SETUSER tierlock on >PASSWORD ~tierlock:* &tierlock:* " +
		"+eval +evalsha +get +mget +set +del +pttl +persist +time +publish +subscribe +ping +info +wait")...)
	conform(t, asUser(t, server))
	nothingWasDenied(t, server)
}

func TestDocumentedClusterACL(t *testing.T) {
	t.Parallel()
	acl := documentedACL(t)
	cluster := testredis.StartCluster(t, testredis.Config{})
	for _, master := range cluster.Masters {
		master.Do(acl[0]...)
		master.Do(acl[1]...)
	}
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), Username: "tierlock", Password: "PASSWORD", ReadOnly: true})
	t.Cleanup(func() { _ = client.Close() })
	p := newPair(t, func() redis.UniversalClient { return client })
	cluster.Migrate(cluster.Slot(p.a.lockKey(p.key)), func() {
		if p.rounds == 0 {
			p.through(nothing)
		}
	})
	if p.rounds == 0 {
		t.Error("nothing ran during the migration")
	}
	for _, master := range cluster.Masters {
		nothingWasDenied(t, master)
	}
}

func TestUserWithoutPubSubPolls(t *testing.T) {
	t.Parallel()
	testredis.Each(t, func(t *testing.T, config testredis.Config) {
		server := testredis.Start(t, config)
		for _, denial := range []string{"resetchannels", "-publish", "-subscribe"} {
			server.Do("ACL", "SETUSER", "tierlock", "reset", "on", ">PASSWORD", "~*", "&*", "+@all", denial)
			a, b := newPeer(t, asUser(t, server)), newPeer(t, asUser(t, server))
			for range 3 {
				held, waiter := a.hold("k"), b.ticket("k")
				if got := b.ask(waiter); got.Granted || got.Notifies {
					t.Fatalf("%s: the waiter got %+v", denial, got)
				}
				b.awaitLog("waiters poll")
				check(t, a.release(held.Ticket))
				if !b.ask(waiter).Granted {
					t.Fatalf("%s: the waiter did not get the key", denial)
				}
				check(t, b.release(waiter))
			}
			if n := b.log.count("level="); n != 1 {
				t.Errorf("%s: %d lines were logged", denial, n)
			}
		}
	})
}

func TestEvictionIsWarnedOfOnce(t *testing.T) {
	t.Parallel()
	testredis.Each(t, func(t *testing.T, config testredis.Config) {
		server := testredis.Start(t, config)
		for policy, want := range map[string]int{"noeviction": 0, "volatile-lru": 1, "allkeys-random": 1} {
			server.Do("CONFIG", "SET", "maxmemory-policy", policy)
			p := newPeer(t, server.Client())
			for range 3 {
				check(t, p.release(p.hold("k").Ticket))
				server.Do("SCRIPT", "FLUSH") // makes it look again
			}
			if p.log.count("level=") != want || p.log.count("maxmemory-policy="+policy) != want {
				t.Errorf("%s: logged %q", policy, p.log.text.String())
			}
		}
	})
}

func TestOutOfMemory(t *testing.T) {
	t.Parallel()
	testredis.Each(t, func(t *testing.T, config testredis.Config) {
		server := testredis.Start(t, config)
		a, b := newPeer(t, server.Client()), newPeer(t, server.Client())
		alone, wanted := a.hold("alone"), a.hold("wanted")
		waiter := b.queue("wanted")
		a.mustSwap("begun", "", "claim")
		server.Do("CONFIG", "SET", "maxmemory", "1")

		// Nothing new begins, even in a batch with a write that is let through.
		_, err := a.Acquire(t.Context(), core.AcquireRequest{Ticket: a.ticket("new")})
		results := a.Swap(t.Context(), []core.SwapRequest{
			{Key: "begun", Old: []byte("claim"), New: []byte("result"), Keep: time.Hour},
			{Key: "new", New: []byte("claim"), Live: true, Keep: time.Hour},
		})
		if !errors.Is(err, errFull) || !results[0].Swapped || !errors.Is(results[1].Err, errFull) {
			t.Errorf("acquiring gave %v, and swapping %+v", err, results)
		}

		check(t, a.renew(alone))
		check(t, a.release(alone.Ticket))
		check(t, a.release(wanted.Ticket))
		if n := b.noticeFor(waiter); n.Epoch <= wanted.Epoch {
			t.Errorf("the waiter got %+v", n)
		}
		if ttl := server.Admin.PTTL(t.Context(), b.lockKey("wanted")).Val(); ttl <= 0 {
			t.Errorf("the lock's TTL is %v", ttl)
		}
		check(t, b.release(waiter))
		if got := b.swap("begun", "", "claim"); string(got.Data) != "result" {
			t.Errorf("a replay gave %+v", got)
		}
		if keys, err := server.Admin.Keys(t.Context(), "*:lock:*").Result(); err != nil || len(keys) > 0 {
			t.Errorf("%q are left: %v", keys, err)
		}
	})
}

func TestTooFewReplicaAcks(t *testing.T) {
	t.Parallel()
	testredis.Each(t, func(t *testing.T, config testredis.Config) {
		server := testredis.Start(t, config)
		replica := server.Replica()
		patient := WithReplicaAcks(1, 4*time.Second)
		a, b := newPeer(t, server.Client(), patient), newPeer(t, server.Client(), patient)

		held := a.hold("k")
		a.mustSwap("k", "", "claim")
		if n := replica.Admin.Exists(t.Context(), a.lockKey("k"), a.onceKey("k")).Val(); n != 2 {
			t.Errorf("the replica has %d of 2 keys", n)
		}
		waiter, kept := b.queue("k"), a.hold("kept")

		replica.Kill()
		check(t, a.release(held.Ticket))
		if n := b.noticeFor(waiter); n.Epoch != 0 {
			t.Errorf("the notice %+v is a grant that no replica has", n)
		}
		hasty := WithReplicaAcks(1, 10*time.Millisecond)
		hasty(a.backend)
		hasty(b.backend)
		a, b = a.reopen(), b.reopen()
		_, handedOn := b.Acquire(t.Context(), core.AcquireRequest{Ticket: waiter, Queue: true})
		_, fresh := b.AcquireShared(t.Context(), core.AcquireRequest{Ticket: b.ticket("fresh")})
		for i, err := range []error{handedOn, fresh, a.renew(kept), a.swap("k", "claim", "result").Err, a.swap("new", "", "claim").Err} {
			if err == nil || !strings.Contains(err.Error(), "0 of 1 replicas") {
				t.Errorf("call %d gave %v", i, err)
			}
		}
	})
}

func TestClusterBatchesByNode(t *testing.T) {
	t.Parallel()
	cluster := testredis.StartCluster(t, testredis.Config{})
	routes, proxies := faultproxy.Routes{}, []*faultproxy.Proxy{}
	for _, master := range cluster.Masters {
		proxies = append(proxies, faultproxy.Start(t, master.Addr))
		routes[master.Addr] = proxies[len(proxies)-1].Addr()
	}
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), Dialer: routes.Dial, ReadTimeout: longLease})
	t.Cleanup(func() { _ = client.Close() })
	trips := &tripCounter{}
	client.OnNewNode(func(node *redis.Client) { node.AddHook(trips) })
	p := newPeer(t, client)

	held := p.holdMany(600)
	before := trips.n.Load()
	check(t, errors.Join(p.Renew(t.Context(), held)...))
	if n := trips.n.Load() - before; n != 3 {
		t.Errorf("renewing took %d round trips to 3 nodes", n)
	}

	// A silent node holds up only its own keys.
	proxies[0].BlackHole()
	var silent, others []core.RenewRequest
	for _, h := range held[:100] {
		if cluster.Owner(cluster.Slot(p.lockKey(h.Ticket.Key))) == 0 {
			silent = append(silent, h)
		} else {
			others = append(others, h)
		}
	}
	if len(silent) == 0 || len(others) == 0 {
		t.Fatalf("%d keys are on the silent node, and %d on others", len(silent), len(others))
	}
	before = trips.n.Load()
	ctx, cancel := context.WithCancel(t.Context())
	stuck := make(chan error)
	for _, h := range silent {
		go func() { stuck <- p.Renew(ctx, []core.RenewRequest{h})[0] }()
	}
	trips.awaitMoreThan(t, before)
	for _, h := range others {
		check(t, p.renew(h))
	}
	cancel()
	for range silent {
		if err := await(t, stuck); !errors.Is(err, context.Canceled) {
			t.Errorf("a renewal on the silent node gave %v", err)
		}
	}
}
