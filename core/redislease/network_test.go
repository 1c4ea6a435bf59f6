package redislease

import (
	"context"
	"errors"
	"testing"

	"github.com/redis/go-redis/v9"
	"go.uber.org/goleak"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

// proxied returns a session behind a proxy, whose client would wait for ever.
func proxied(t *testing.T) (*testredis.Server, *faultproxy.Proxy, *peer) {
	server := testredis.Start(t, testredis.Config{})
	proxy := faultproxy.Start(t, server.Addr)
	p := newPeer(t, newClient(t, redis.Options{Addr: proxy.Addr(), ReadTimeout: -1}))
	check(t, p.release(p.hold("warm").Ticket))
	return server, proxy, p
}

func awaitKey(t *testing.T, server *testredis.Server, key string) {
	t.Helper()
	testserver.Await(t, key, func(ctx context.Context) error { return server.Admin.Get(ctx, key).Err() })
}

func TestAbandonedAcquireReturnsAndIsAnnounced(t *testing.T) {
	t.Parallel()
	server, proxy, p := proxied(t)
	proxy.HoldReplies()
	ctx, cancel := context.WithCancel(t.Context())
	ticket, returned := p.ticket("k"), make(chan error)
	go func() {
		_, err := p.Acquire(ctx, core.AcquireRequest{Ticket: ticket})
		returned <- err
	}()
	awaitKey(t, server, p.lockKey("k"))
	cancel()
	if err := await(t, returned); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	proxy.Heal()
	p.noticeFor(ticket)
}

func TestLostRepliesChangeNothing(t *testing.T) {
	t.Parallel()
	server, proxy, p := proxied(t)
	losing := func(call func()) {
		t.Helper()
		lost := proxy.LoseReply("evalsha")
		call()
		await(t, lost)
	}
	var held core.RenewRequest
	next := p.ticket("k")
	losing(func() { held = p.hold("k") })
	losing(func() { check(t, p.renew(held)) })
	losing(func() {
		got, err := p.Yield(t.Context(), core.YieldRequest{
			Release: core.ReleaseRequest{Ticket: held.Ticket}, Acquire: core.AcquireRequest{Ticket: next},
		})
		if err != nil || got.Lost || !got.Acquire.Granted {
			t.Errorf("yielding gave %+v, %v", got, err)
		}
	})
	losing(func() { check(t, p.release(next)) })
	losing(func() { p.mustSwap("k", "", "claim") })
	losing(func() { p.mustSwap("k", "claim", "result") })

	p.hold("k")
	if err := p.release(next); !errors.Is(err, core.ErrLost) {
		t.Errorf("a release that was sent once gave %v", err)
	}
	server.Do("SCRIPT", "FLUSH")
	if err := p.release(next); !errors.Is(err, core.ErrLost) {
		t.Errorf("a release that was sent twice and ran once gave %v", err)
	}
}

func TestSubscriptionComesBack(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	proxy := faultproxy.Start(t, server.Addr)
	holder := newPeer(t, server.Client())
	for name, fault := range map[string]func(){"reset": proxy.Reset, "silence": proxy.Strand} {
		p := newPeer(t, newClient(t, redis.Options{Addr: proxy.Addr(), ConnMaxLifetime: 1})) // keeps no other connection
		held, waiter := holder.hold(name), p.queue(name)
		p.noticeFor(core.Ticket{}) // for the first subscription
		fault()
		p.ask(waiter)              // which has the connection checked
		p.noticeFor(core.Ticket{}) // for its end
		p.awaitNotices(waiter)
		p.noticeFor(core.Ticket{}) // for the second
		check(t, holder.release(held.Ticket))
		p.noticeFor(waiter)
	}
}

func TestUnreadableNoticeWakesEverybody(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	p := newPeer(t, server.Client())
	p.hold("k")
	p.queue("k")
	p.noticeFor(core.Ticket{})
	for range 2 {
		server.Do("PUBLISH", p.names.channel(p.id), "2|from a later release")
		p.noticeFor(core.Ticket{})
	}
	if n := p.log.count("unreadable"); n != 1 {
		t.Errorf("logged %d times", n)
	}
}

func TestCloseLeavesNoGoroutineAndFreesNothing(t *testing.T) {
	server := testredis.Start(t, testredis.Config{})
	client := server.Client()
	check(t, client.Ping(t.Context()).Err())
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())

	p := newPeer(t, client)
	held := p.holdMany(100)
	p.queue(held[0].Ticket.Key)
	check(t, p.Close())
	if p.release(held[1].Ticket) == nil {
		t.Error("a closed session released a key")
	}
	if n := len(client.Keys(t.Context(), "*:lock:*").Val()); n != len(held) {
		t.Errorf("%d of %d locks are left", n, len(held))
	}
}
