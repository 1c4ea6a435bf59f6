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
	"github.com/tierlock/tierlock/core/internal/patience"
	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

// prime has the next lone call go direct, however slow the machine is. It may last
// for limit, and takes the server's clock, which is this machine's, to be skew ahead.
func (s *session) prime(limit, skew time.Duration) {
	b := s.batcher
	b.mu.Lock()
	defer b.mu.Unlock()
	l, heard := b.routeLocked(&call{}), time.Now().Add(time.Hour)
	b.directFor = limit
	l.pulse = pulse{quick: quickTrips, micros: heard.Add(skew).UnixMicro(), heard: heard}
}

// unlock releases t as Guard.Unlock does.
func (p *peer) unlock(t core.Ticket) error {
	return patience.Full.During(patience.NewLimit(p.tb.Context(), testserver.Patience), func(ctx context.Context) error {
		return p.Release(ctx, core.ReleaseRequest{Ticket: t})
	})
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
	s.prime(testserver.Patience, (directFor-testserver.Patience)/2) // so that tickets expire on time
	return s.session.Acquire(ctx, req)
}

func (s eagerSession) Release(ctx context.Context, req core.ReleaseRequest) error {
	s.prime(testserver.Patience, (directFor-testserver.Patience)/2) // so that tickets expire on time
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
	p.prime(testserver.Patience, 0)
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
		b.direct = func(ctx context.Context, f *flight, within window) bool {
			route += "direct"
			if ahead := time.UnixMicro(within.closes).Sub(time.Now().Add(skew)); ahead < directFor/2-quickTrip-2*time.Microsecond || ahead > directFor/2 {
				t.Errorf("the window closes in %v", ahead)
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
		goes(verbRelease, 1, "worker", trip) // its caller may leave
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
			p.prime(testserver.Patience, 0)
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
			p.prime(testserver.Patience, 0)
			if err := p.unlock(ticket); errors.Is(err, core.ErrLost) != (i == 2) {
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
		p.prime(testserver.Patience, 0)
		if err := p.unlock(p.ticket("k")); !errors.Is(err, core.ErrLost) {
			t.Errorf("a release that ran once gave %v", err)
		}
		if client.Options().ContextTimeoutEnabled {
			t.Error("the user's client was changed")
		}
	})
}

func TestADirectAcquireIsSentAgainIfTheServersClockHasJumped(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	p, _, watch := watched(t, redis.Options{Addr: server.Addr})
	for _, skew := range []time.Duration{-time.Hour, time.Hour} {
		p.prime(testserver.Patience, skew)
		p.queue(p.hold(skew.String()).Ticket.Key) // a waiter makes the key last as long as its tickets
		if ttl := server.Admin.PTTL(t.Context(), p.lockKey(skew.String())).Val(); ttl > longLease+testserver.Patience {
			t.Errorf("with the clock %v out, a dead holder would keep the key for %v", skew, ttl)
		}
		if watch.direct.Swap(0) == 0 {
			t.Error("nothing went direct")
		}
	}
}

func TestADirectAcquireThatWasGivenUpLeavesNothing(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	proxy := faultproxy.Start(t, server.Addr)
	p, _, watch := watched(t, redis.Options{Addr: proxy.Addr(), ReadTimeout: -1}) // it would wait for ever
	server.Do("CONFIG", "RESETSTAT")
	ctx, cancel := context.WithCancel(t.Context())
	watch.then = cancel

	proxy.BlackHole()
	p.prime(2*time.Second, 0)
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
	if server.Admin.Exists(t.Context(), p.lockKey("k")).Val() != 0 {
		t.Error("the late request took the key")
	}
	watch.expect(t, 1, 1)
}

func TestUnlockGoesDirectAndHearsOfALossThroughAStall(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	p, _, watch := watched(t, redis.Options{Addr: server.Addr})
	backend := &keptBackend{Backend: p.backend}
	locker, err := core.New("shop", backend, core.WithLease(longLease), core.WithStoreTimeout(testserver.Patience), core.WithLogger(p.logger))
	check(t, err)
	defer func() { check(t, locker.Close(t.Context())) }()

	guard, err := locker.Lock(t.Context(), "k")
	check(t, err)
	watch.expect(t, 0, 1)
	server.Do("FLUSHALL")
	watch.then = func() { server.Do("CLIENT", "PAUSE", "100") }
	backend.session.prime(directFor, 0)
	if err := guard.Unlock(); !errors.Is(err, core.ErrLost) {
		t.Errorf("got %v", err)
	}
	watch.expect(t, 1, 1)
}

type keptBackend struct {
	*Backend
	session *session
}

func (b *keptBackend) Open(settings core.Settings) (core.Session, error) {
	b.session = newSession(b.Backend, settings)
	return b.session, nil
}

func TestAPanicInAHookIsLeftToAWorker(t *testing.T) {
	t.Parallel()
	p, _, watch := watched(t, redis.Options{Addr: testredis.Start(t, testredis.Config{}).Addr})
	watch.then = func() { panic("only in the caller's goroutine") }
	p.prime(testserver.Patience, 0)
	p.hold("k")
	watch.expect(t, 1, 2)
}

func TestLostRepliesToDirectCallsChangeNothing(t *testing.T) {
	t.Parallel()
	proxy := faultproxy.Start(t, testredis.Start(t, testredis.Config{}).Addr)
	p, _, watch := watched(t, redis.Options{Addr: proxy.Addr()})
	var held core.RenewRequest
	for _, call := range []func(){func() { held = p.hold("k") }, func() { check(t, p.unlock(held.Ticket)) }} {
		lost := proxy.LoseReply("evalsha")
		p.prime(testserver.Patience, 0)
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

	p.prime(directFor, 0)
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

type noLimit struct{}

func (noLimit) Allow() error       { return nil }
func (noLimit) ReportResult(error) {}

func TestNoCallGoesDirectThatCouldNotBeCutShortOrAcknowledged(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	for name, opts := range map[string]redis.Options{
		"no deadlines": {ReadTimeout: -2},
		"limiter":      {Limiter: noLimit{}},
		"OnConnect":    {OnConnect: func(context.Context, *redis.Conn) error { return nil }},
		"credentials":  {CredentialsProvider: func() (string, string) { return "", "" }},
	} {
		t.Run(name, func(t *testing.T) {
			opts.Addr = server.Addr
			p, _, watch := watched(t, opts)
			p.prime(testserver.Patience, 0)
			check(t, p.unlock(p.hold(name).Ticket))
			watch.expect(t, 0, 2)
		})
	}

	p := newPeer(t, server.Client(), WithReplicaAcks(1, time.Millisecond))
	for range 2 {
		p.prime(testserver.Patience, 0)
		if got, err := p.Acquire(t.Context(), core.AcquireRequest{Ticket: p.ticket("acked")}); err == nil && got.Granted {
			t.Error("a grant that no replica has")
		}
		server.Do("DEL", p.lockKey("acked"))
	}
}
