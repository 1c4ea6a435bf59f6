package redislease

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

func (p *peer) permitsKey(key string) string { return p.names.key(bucketOf(key), permitsKind, key) }

// wanting returns the first request of a new ticket, under a limit of 3.
func (p *peer) wanting(key string, wanted int) *core.PermitRequest {
	return &core.PermitRequest{Ticket: p.ticket(key), Turn: 1, Wanted: wanted, Limit: 3}
}

// trySet sends req's next version.
func (p *peer) trySet(req *core.PermitRequest, held, wanted int) core.PermitResult {
	req.Version, req.Held, req.Wanted = req.Version+1, held, wanted
	return p.SetPermits(p.tb.Context(), []core.PermitRequest{*req})[0]
}

func (p *peer) set(req *core.PermitRequest, held, wanted int) core.PermitResult {
	p.tb.Helper()
	result := p.trySet(req, held, wanted)
	check(p.tb, result.Err)
	return result
}

// take holds all three permits of key, which must be free.
func (p *peer) take(key string) *core.PermitRequest {
	p.tb.Helper()
	req := p.wanting(key, 3)
	if ahead := p.set(req, 0, 3).Ahead; ahead != 0 {
		p.tb.Fatalf("%d permits of %q are taken", ahead, key)
	}
	p.set(req, 3, 0)
	return req
}

// want waits behind three permits of key, until notices would arrive.
func (p *peer) want(key string) *core.PermitRequest {
	p.tb.Helper()
	req := p.wanting(key, 2)
	testserver.Await(p.tb, "the subscription", func(context.Context) error {
		if result := p.set(req, 0, 2); result.Ahead != 3 || !result.Notifies {
			return fmt.Errorf("got %+v", result)
		}
		return nil
	})
	return req
}

// passPermits has a hand the permits of key to b, with event in between.
func passPermits(a, b *peer, key string, event func()) core.Notice {
	a.tb.Helper()
	holder := a.take(key)
	waiter := b.want(key)
	event()
	a.set(holder, 2, 0)
	notice := b.noticeFor(waiter.Ticket)
	if ahead := b.set(waiter, 0, 2).Ahead; ahead != 2 || !notice.Permits {
		a.tb.Fatalf("after the notice %+v, %d permits are ahead, want 2", notice, ahead)
	}
	a.set(holder, 0, 0)
	b.set(waiter, 0, 0)
	return notice
}

// What this test pins is shared with other releases, and must never change.
func TestGoldenSemaphore(t *testing.T) {
	t.Parallel()
	testredis.Each(t, func(t *testing.T, config testredis.Config) {
		server := testredis.Start(t, config)
		p := newPeerWith(t, New(server.Client()), core.Settings{Namespace: "shop", ID: "00000000000000ab", Lease: longLease})
		const key = "tierlock:v1:{2b}:shop:permits:/products/42"
		wake := server.Admin.Subscribe(t.Context(), "tierlock:v1:wake:00000000000000cd")
		defer wake.Close()
		_, err := wake.Receive(t.Context())
		check(t, err)
		holds := func(want string) {
			t.Helper()
			got := regexp.MustCompile(`\b[1-8]\d{12}\b`).ReplaceAllString(server.Admin.Get(t.Context(), key).Val(), "MILLIS")
			if ttl := server.Admin.PTTL(t.Context(), key).Val(); got != want || ttl < longLease/2 {
				t.Errorf("got %q for %v, want %q", got, ttl, want)
			}
		}

		req := &core.PermitRequest{Ticket: core.Ticket{Key: "/products/42", ID: 10}, Version: 6, Turn: 2, Limit: 20, Trace: "aa"}
		p.set(req, 0, 12)
		holds("1|aa|0,12,20,MILLIS,MILLIS|00000000000000ab:a,7,2,0,12,20,MILLIS;")

		// The first ticket expired in 2001, and the others last until 2255.
		server.Do("SET", key, "1|bb|9,9,20,1000000000000,9000000000000|00000000000000ef:1,1,1,5,0,20,1000000000000;"+
			"00000000000000ab:a,7,2,4,6,20,9000000000000;00000000000000cd:ff,18446744073709551615,1,0,3,5,9000000000000;")
		req.Turn++
		if got := p.set(req, 3, 1); got.Ahead != 3 || got.Trace != "bb" || got.AskWithin <= 0 || got.AskWithin > longLease+time.Second {
			t.Errorf("got %+v", got)
		}
		holds("1|aa|3,4,20,MILLIS,9000000000000|00000000000000cd:ff,18446744073709551615,1,0,3,5,9000000000000;00000000000000ab:a,8,3,3,1,20,MILLIS;")
		message, err := wake.ReceiveMessage(t.Context())
		check(t, err)
		if want := "1|ff|18446744073709551615,3|aa|" + key; message.Payload != want {
			t.Errorf("got the notice %q, want %q", message.Payload, want)
		}
	})
}

func TestForeignSemaphoreIsRefusedAndKept(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	p := newPeer(t, server.Client())
	for i, write := range [][]string{
		{"SET", "2||0,0,0,0,0|"},
		{"SET", "1||1,0,3,0,0|garbage"},
		{"SET", "1||1,0,3,9000000000000,9000000000000|garbage"},
		{"SET", ""},
		{"RPUSH", "a list"},
	} {
		key := strconv.Itoa(i)
		server.Do(write[0], p.permitsKey(key), write[1])
		before := server.Do("DUMP", p.permitsKey(key)).Val()
		if err := p.trySet(p.wanting(key, 1), 0, 1).Err; !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("%q: got %v, want ErrUnsupported", write, err)
		}
		if server.Do("DUMP", p.permitsKey(key)).Val() != before {
			t.Errorf("%q was changed", write)
		}
	}
}

// The script reads only part of a queue, and works out who gained room from one change.
// The in-process store counts everything, before and after.
func TestPermitsAreCountedAndAnnouncedAsInProcess(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	p := newPeer(t, server.Client())
	wake := server.Admin.Subscribe(t.Context(), p.names.channel(p.id))
	defer wake.Close()
	_, err := wake.Receive(t.Context())
	check(t, err)
	var want []core.Notice
	settings := p.settings
	settings.Notify = func(n core.Notice) { want = append(want, n) }
	model, err := core.InProcess().Open(settings)
	check(t, err)

	random, announced := rand.New(rand.NewPCG(1, 2)), 0
	var live []*core.PermitRequest
	for step := range 600 {
		var req *core.PermitRequest
		held, wanted := 0, 1+random.IntN(4)
		if i := random.IntN(6); i >= len(live) {
			req = p.wanting("k", wanted)
			live = append(live, req)
		} else if req = live[i]; random.IntN(3) == 0 {
			req.Turn, held = req.Turn+1, random.IntN(req.Held+1)
		} else {
			held = random.IntN(req.Held + req.Wanted + 1)
			if wanted = random.IntN(req.Held + req.Wanted - held + 1); held+wanted == 0 {
				live = slices.Delete(live, i, i+1)
			}
		}
		req.Limit, want = 3+random.IntN(6), nil
		got := p.set(req, held, wanted).Ahead
		ahead := model.(core.PermitSession).SetPermits(t.Context(), []core.PermitRequest{*req})[0].Ahead
		if wanted > 0 && (got < ahead || got != ahead && ahead < req.Limit) {
			t.Fatalf("step %d: %+v has %d permits ahead, want %d", step, *req, got, ahead)
		}

		server.Do("PUBLISH", p.names.channel(p.id), "end")
		var notices []core.Notice
		for {
			message, err := wake.ReceiveMessage(t.Context())
			check(t, err)
			if message.Payload == "end" {
				break
			}
			n, err := p.names.parseNotice(message.Payload)
			check(t, err)
			notices = append(notices, n)
		}
		if announced += len(notices); !slices.Equal(notices, want) {
			t.Fatalf("step %d: %+v gave the notices %+v, want %+v", step, *req, notices, want)
		}
	}
	if announced < 50 {
		t.Errorf("only %d notices were compared", announced)
	}
}

// A call reads tickets only as far as one could have room, so it never meets this damage.
func TestALongQueueOfPermitsIsNotRead(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	p := newPeer(t, server.Client())
	holder := p.take("k")
	p.set(p.wanting("k", 9), 0, 9)
	server.Do("APPEND", p.permitsKey("k"), "unreadable;")
	last := p.wanting("k", 1)
	p.set(last, 0, 1)
	p.set(holder, 2, 0)
	if got := p.set(last, 0, 1).Ahead; got != 11 {
		t.Errorf("%d permits are ahead, want 11", got)
	}
}

func TestPermitsUnderTheDocumentedACLAndFullMemory(t *testing.T) {
	t.Parallel()
	acl := documentedACL(t)
	testredis.Each(t, func(t *testing.T, config testredis.Config) {
		server := testredis.Start(t, config)
		server.Do(acl[0]...)
		a, b := newPeer(t, asUser(t, server)), newPeer(t, asUser(t, server))
		notice := passPermits(a, b, "k", func() {
			server.Do("CONFIG", "SET", "maxmemory", "1")
			for _, key := range []string{"k", "new"} {
				if err := a.trySet(a.wanting(key, 1), 0, 1).Err; !errors.Is(err, errFull) {
					t.Errorf("a new ticket for %q gave %v", key, err)
				}
			}
		})
		if notice.Version == 0 || notice.Ahead != 2 {
			t.Errorf("the notice %+v lacks its count", notice)
		}
		if keys, err := server.Admin.Keys(t.Context(), "*").Result(); err != nil || len(keys) > 0 {
			t.Errorf("%q are left: %v", keys, err)
		}
		nothingWasDenied(t, server)
	})
}

func TestPermitsWaitForReplicas(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	replica := server.Replica()
	patient := WithReplicaAcks(1, 4*time.Second)
	a, b := newPeer(t, server.Client(), patient), newPeer(t, server.Client(), patient)
	notice := passPermits(a, b, "k", func() { check(t, replica.Admin.Get(t.Context(), a.permitsKey("k")).Err()) })
	if notice.Version != 0 {
		t.Errorf("the notice %+v has a count that no replica may have", notice)
	}

	holder := a.take("k")
	replica.Kill()
	WithReplicaAcks(1, 10*time.Millisecond)(a.backend)
	a = a.reopen()
	for _, got := range []core.PermitResult{a.trySet(holder, 3, 0), a.trySet(a.wanting("new", 1), 0, 1)} {
		if got.Err == nil || !strings.Contains(got.Err.Error(), "0 of 1 replicas") {
			t.Errorf("got %+v", got)
		}
	}
	a.set(holder, 0, 0) // a removal needs no replica
}

func TestPermitsWhileTheSlotMoves(t *testing.T) {
	t.Parallel()
	cluster := testredis.StartCluster(t, testredis.Config{})
	p := newPair(t, func() redis.UniversalClient { return cluster.Client() }, WithPrefix("a|b:"))
	stages := 0
	passPermits(p.a, p.b, "k", func() {
		cluster.Migrate(cluster.Slot(p.a.permitsKey("k")), func() {
			stages++
			passPermits(p.b, p.a, sameBucket("k"), nothing)
			probe := p.a.wanting("k", 1)
			if got := p.a.set(probe, 0, 1).Ahead; got != 5 {
				t.Errorf("at stage %d, %d permits are ahead, want 5", stages, got)
			}
			p.a.set(probe, 0, 0)
		})
	})
	if stages < 2 {
		t.Fatalf("the migration had %d stages", stages)
	}
}

func TestAbandonedSetPermitsIsAnnounced(t *testing.T) {
	t.Parallel()
	server, proxy, p := proxied(t)
	proxy.HoldReplies()
	ctx, cancel := context.WithCancel(t.Context())
	req, returned := p.wanting("k", 1), make(chan error)
	go func() { returned <- p.SetPermits(ctx, []core.PermitRequest{*req})[0].Err }()
	awaitKey(t, server, p.permitsKey("k"))
	cancel()
	if err := await(t, returned); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	proxy.Heal()
	if n := p.noticeFor(req.Ticket); !n.Permits {
		t.Errorf("the notice %+v is for a lock", n)
	}
}

// A replica that is behind may have a process's ticket, but not the turn in which its
// holders entered. Rivals then count too few, so the holders must be told.
func TestPermitsOfAForgottenTurnAreLost(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	l, err := core.New("shop", New(server.Client()), core.WithLease(longLease), core.WithStoreTimeout(testserver.Patience),
		core.WithLogger(slog.New(slog.DiscardHandler)))
	check(t, err)
	defer func() { check(t, l.Close(t.Context())) }()
	key := newPeer(t, server.Client()).permitsKey("k")

	first, err := l.Acquire(t.Context(), "k", 3)
	check(t, err)
	defer func() { _ = first.Unlock() }()
	earlier := server.Admin.Get(t.Context(), key).Val()
	second, err := l.Acquire(t.Context(), "k", 3)
	check(t, err)
	defer func() { _ = second.Unlock() }()
	server.Do("SET", key, earlier, "KEEPTTL")

	if err := first.Unlock(); !errors.Is(err, core.ErrLost) { // the process's next call
		t.Errorf("got %v, want ErrLost", err)
	}
	await(t, second.Lost())
}
