package redislease

import (
	"context"
	"errors"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/faultproxy"
	"github.com/tierlock/tierlock/core/internal/testserver"
	"github.com/tierlock/tierlock/core/internal/testserver/testredis"
)

// prime has the next lone call go direct, however slow the machine is. It may last
// for limit, and its cutoff is ahead from now: test servers share this clock.
func (s *session) prime(limit, ahead time.Duration) {
	b := s.batcher
	b.mu.Lock()
	defer b.mu.Unlock()
	l, heard := b.routeLocked(&call{}), time.Now().Add(time.Hour)
	b.directFor = limit
	l.pulse = pulse{quick: quickTrips, micros: heard.Add(ahead - limit/2).UnixMicro(), heard: heard}
}

// An eagerBackend's calls go direct whenever they are alone.
type (
	eagerBackend struct{ *Backend }
	eagerSession struct{ *session }
)

func (b eagerBackend) Open(settings core.Settings) (core.Session, error) {
	return eagerSession{newSession(b.Backend, settings)}, nil
}

func (s eagerSession) Acquire(ctx context.Context, req core.AcquireRequest) (core.AcquireResult, error) {
	s.prime(testserver.Patience, directFor/2)
	return s.session.Acquire(ctx, req)
}

func (s eagerSession) Release(ctx context.Context, req core.ReleaseRequest) error {
	s.prime(testserver.Patience, directFor/2)
	return s.session.Release(ctx, req)
}

// A directWatch is a hook that sees the scripts which callers send themselves.
type directWatch struct {
	tripCounter
	direct atomic.Int64
	then   func() // or nil
}

func (w *directWatch) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if w.saw(cmd); cmd.Name() == "evalsha" && strings.Contains(string(debug.Stack()), "(*session).") {
			if w.direct.Add(1); w.then != nil {
				w.then()
			}
		}
		return next(ctx, cmd)
	}
}

func (w *directWatch) expect(t *testing.T, direct, all int64) {
	t.Helper()
	if d, n := w.direct.Swap(0), w.n.Swap(0); d != direct || n != all {
		t.Errorf("%d of %d scripts went direct, want %d of %d", d, n, direct, all)
	}
}

// watched returns a session that has been used, and a hook that came only afterwards.
func watched(t *testing.T, opts redis.Options) (*peer, *redis.Client, *directWatch) {
	client, watch := newClient(t, opts), new(directWatch)
	p := newPeer(t, client)
	check(t, p.release(p.hold("warm").Ticket))
	p.prime(testserver.Patience, time.Minute)
	check(t, p.release(p.hold("direct").Ticket))
	client.AddHook(watch)
	time.Sleep(directFor) // until direct calls must have the hook too
	return p, client, watch
}

func TestWhenCallsGoDirect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const skew = 77 * time.Hour // of the server's clock
		var (
			b       = &batcher{tasks: newTasks(), directFor: directFor}
			trip    time.Duration
			stalled bool
			route   string
		)
		defer b.tasks.stop()
		answer := func(f *flight) {
			f.micros = time.Now().Add(skew).UnixMicro()
			f.lane.reported.Store(new(time.Now()))
			time.Sleep(trip)
		}
		b.send = func(_ context.Context, f *flight) {
			route += "worker"
			answer(f)
		}
		b.direct = func(ctx context.Context, f *flight, cutoff int64) bool {
			route += "direct"
			if ahead := time.UnixMicro(cutoff).Sub(time.Now().Add(skew)); ahead < directFor/2-quickTrip-2*time.Microsecond || ahead > directFor/2 {
				t.Errorf("the cutoff is %v ahead", ahead)
			}
			if stalled {
				<-ctx.Done()
				return false
			}
			answer(f)
			return true
		}
		goes := func(v verb, times int, want string, took time.Duration) {
			t.Helper()
			for range times {
				s, start := b.single(), time.Now()
				s.calls[0].verb, route = v, ""
				if b.one(t.Context(), s, &s.calls[0].answer); route != want || time.Since(start) != took {
					t.Fatalf("a call went %q in %v, want %q in %v", route, time.Since(start), want, took)
				}
			}
		}

		trip = quickTrip
		goes(verbQueue, quickTrips, "worker", trip)
		goes(verbQueue, 100, "direct", trip)
		goes(verbRelease, 1, "direct", trip)
		goes(verbYield, 1, "worker", trip)

		time.Sleep(clockKeeps + 1)
		goes(verbTry, 1, "worker", trip)
		goes(verbTry, 1, "direct", trip)

		for range 2 { // the first stall must leave nothing broken
			stalled = true
			goes(verbQueue, 1, "directworker", directFor+trip)
			stalled = false
			goes(verbQueue, quickTrips-1, "worker", trip)
			goes(verbQueue, 1, "direct", trip)
		}

		trip++
		goes(verbQueue, 1, "direct", trip)
		goes(verbQueue, 100, "worker", trip)
	})
}

func TestDirectCallsAreLikeAnyOther(t *testing.T) {
	t.Parallel()
	testredis.Each(t, func(t *testing.T, config testredis.Config) {
		server := testredis.Start(t, config)
		p, client, watch := watched(t, redis.Options{Addr: server.Addr})
		ask := func(key string) (core.Ticket, core.AcquireResult, error) {
			p.prime(testserver.Patience, time.Minute)
			ticket := p.ticket(key)
			result, err := p.Acquire(t.Context(), core.AcquireRequest{Ticket: ticket, Queue: true})
			return ticket, result, err
		}

		holder, first, err := ask("k")
		check(t, err)
		waiter, second, err := ask("k")
		check(t, err)
		if !first.Granted || second.Granted {
			t.Errorf("the holder got %+v, and the waiter %+v", first, second)
		}
		for i, ticket := range []core.Ticket{holder, waiter, waiter} {
			p.prime(testserver.Patience, time.Minute)
			if err := p.release(ticket); errors.Is(err, core.ErrLost) != (i == 2) {
				t.Errorf("release %d gave %v", i, err)
			}
		}
		server.Do("RPUSH", p.lockKey("list"), "theirs")
		if _, _, err := ask("list"); !errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("another program's key gave %v", err)
		}
		server.Do("CONFIG", "SET", "maxmemory", "1")
		if _, _, err := ask("full"); !errors.Is(err, errFull) {
			t.Errorf("a full server gave %v", err)
		}
		server.Do("CONFIG", "SET", "maxmemory", "0")
		server.Do("SET", p.names.counter(), "9000000000000000")
		if _, got, _ := ask("ahead"); got.Epoch <= 9000000000000000 {
			t.Errorf("with the counter ahead of the clock, got %+v", got)
		}
		watch.expect(t, 8, 8)

		server.Do("SCRIPT", "FLUSH")
		p.prime(testserver.Patience, time.Minute)
		if err := p.release(p.ticket("k")); !errors.Is(err, core.ErrLost) {
			t.Errorf("a release that ran once gave %v", err)
		}
		if client.Options().ContextTimeoutEnabled {
			t.Error("the user's client was changed")
		}
	})
}

func TestALateDirectAcquireIsSentAgain(t *testing.T) {
	t.Parallel()
	p, _, watch := watched(t, redis.Options{Addr: testredis.Start(t, testredis.Config{}).Addr})
	p.prime(testserver.Patience, -time.Second) // as if the server's clock had jumped
	p.hold("k")
	watch.expect(t, 1, 2)
}

func TestADirectAcquireThatWasGivenUpLeavesNothing(t *testing.T) {
	t.Parallel()
	// With a cutoff too far ahead, the test shows that the request does arrive.
	for ahead, left := range map[time.Duration]int64{time.Second / 2: 0, time.Hour: 1} {
		server := testredis.Start(t, testredis.Config{})
		proxy := faultproxy.Start(t, server.Addr)
		p, _, watch := watched(t, redis.Options{Addr: proxy.Addr(), ReadTimeout: -1}) // it would wait for ever
		server.Do("CONFIG", "RESETSTAT")
		ctx, cancel := context.WithCancel(t.Context())
		watch.then = cancel

		proxy.BlackHole()
		p.prime(time.Second, ahead)
		if _, err := p.Acquire(ctx, core.AcquireRequest{Ticket: p.ticket("k")}); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
		proxy.Heal()
		testserver.Await(t, "the late request", func(ctx context.Context) error {
			if !strings.Contains(server.Admin.Info(ctx, "commandstats").Val(), "cmdstat_evalsha") {
				return errors.New("not yet")
			}
			return nil
		})
		if n := server.Admin.Exists(t.Context(), p.lockKey("k")).Val(); n != left {
			t.Errorf("with the cutoff %v ahead, %d keys are left", ahead, n)
		}
		watch.expect(t, 1, 1)
	}
}

func TestLostRepliesToDirectCallsChangeNothing(t *testing.T) {
	t.Parallel()
	proxy := faultproxy.Start(t, testredis.Start(t, testredis.Config{}).Addr)
	p, _, watch := watched(t, redis.Options{Addr: proxy.Addr()})
	var held core.RenewRequest
	for _, call := range []func(){func() { held = p.hold("k") }, func() { check(t, p.release(held.Ticket)) }} {
		lost := proxy.LoseReply("evalsha")
		p.prime(testserver.Patience, time.Minute)
		call()
		await(t, lost)
		watch.expect(t, 1, 2)
	}
	p.hold("k")
}

func TestADirectCallDoesNotWaitOutAFullPool(t *testing.T) {
	t.Parallel()
	p, client, watch := watched(t, redis.Options{Addr: testredis.Start(t, testredis.Config{}).Addr, PoolSize: 1, PoolTimeout: time.Hour})
	only := client.Conn()
	defer only.Close()
	check(t, only.Ping(t.Context()).Err())
	ctx, cancel := context.WithCancel(t.Context())
	watch.then = cancel

	p.prime(directFor, time.Minute)
	returned := make(chan error, 1)
	go func() {
		_, err := p.Acquire(ctx, core.AcquireRequest{Ticket: p.ticket("k")})
		returned <- err
	}()
	if err := await(t, returned); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	watch.expect(t, 1, 1)
}

func TestNoCallGoesDirectThatCouldNotBeCutShortOrAcknowledged(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	p, _, watch := watched(t, redis.Options{Addr: server.Addr, ReadTimeout: -2}) // no deadlines
	p.prime(testserver.Patience, time.Minute)
	p.hold("k")
	watch.expect(t, 0, 1)

	p = newPeer(t, server.Client(), WithReplicaAcks(1, time.Millisecond))
	for range 2 {
		p.prime(testserver.Patience, time.Minute)
		if got, err := p.Acquire(t.Context(), core.AcquireRequest{Ticket: p.ticket("acked")}); err == nil && got.Granted {
			t.Error("a grant that no replica has")
		}
		server.Do("DEL", p.lockKey("acked"))
	}
}
