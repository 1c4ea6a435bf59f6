package core_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/tierlock/tierlock/core"
)

// A fullLink is a link that also carries an operator's calls, and the process's name.
type fullLink struct {
	*link
	names core.InstanceSession
}

func fullLinkTo(store core.Backend) *fullLink { return &fullLink{link: linkTo(store)} }

func (k *fullLink) Open(s core.Settings) (core.Session, error) {
	_, err := k.link.Open(s)
	k.names, _ = k.session.(core.InstanceSession)
	return k, err
}

// memory drops the error of a store that never fails.
func memory[T any](result T, _ error) T { return result }

func (k *fullLink) Queue(ctx context.Context, key string) ([]core.QueuedTicket, error) {
	return carry(ctx, k.link, "queue", func() []core.QueuedTicket { return memory(k.names.Queue(ctx, key)) })
}

func (k *fullLink) SetInstance(ctx context.Context, name string, keep time.Duration) error {
	return errors.Join(carry(ctx, k.link, "name", func() error { return k.names.SetInstance(ctx, name, keep) }))
}

func (k *fullLink) Instances(ctx context.Context, key string, sessions []string) ([]string, error) {
	return carry(ctx, k.link, "names", func() []string { return memory(k.names.Instances(ctx, key, sessions)) })
}

func (k *fullLink) Peek(ctx context.Context, key string) (core.PeekResult, error) {
	return carry(ctx, k.link, "peek", func() core.PeekResult { return memory(k.session.Peek(ctx, key)) })
}

func (k *fullLink) SwapIdle(ctx context.Context, req core.SwapRequest) (bool, error) {
	return carry(ctx, k.link, "forget", func() bool { return memory(k.session.SwapIdle(ctx, req)) })
}

func traceID(ctx context.Context) string { return trace.SpanContextFromContext(ctx).TraceID().String() }

func wantQueue(t *testing.T, l *core.Locker, want ...core.Place) {
	t.Helper()
	if got, err := l.Queue(t.Context(), "k"); !slices.Equal(got, want) || err != nil {
		t.Fatalf("Queue gave %+v, %v, want %+v", got, err, want)
	}
}

func TestQueue(t *testing.T) {
	bubble(t, "readers hold together, and those behind a writer wait", func(t *testing.T) {
		store := core.InProcess()
		named := func(name string) *core.Locker { return newLocker(t, store, core.WithInstance(name)) }
		a := named("a")
		mustLock(t, t.Context(), a, "k", core.Shared())
		mustLock(t, t.Context(), named("b"), "k", core.Shared())
		queue(t.Context(), named("a"), "k").waits(t)
		queue(t.Context(), named("d"), "k", core.Shared()).waits(t)
		wantQueue(t, a,
			core.Place{Instance: "a", Self: true, Granted: true, Shared: true}, core.Place{Instance: "b", Granted: true, Shared: true},
			core.Place{Instance: "a"}, core.Place{Instance: "d", Shared: true})
	})
	bubble(t, "the holder's trace", func(t *testing.T) {
		store, tr := core.InProcess(), newTracer()
		ctx := tr.request("holder")
		mustLock(t, ctx, newLocker(t, store, tr.option()), "k")
		want(t, "trace", memory(newLocker(t, store).Queue(t.Context(), "k"))[0].TraceID, traceID(ctx))
	})
	bubble(t, "a permit that was taken but not reported yet is held", func(t *testing.T) {
		store := core.InProcess()
		a, b := newLocker(t, store, core.WithInstance("a")), newLocker(t, store, core.WithInstance("b"))
		for _, l := range []*core.Locker{a, b} {
			call(t.Context(), func(ctx context.Context) (*core.Guard, error) { return l.Acquire(ctx, "k", 1) })
		}
		pass(time.Second)
		got, err := b.PermitQueue(t.Context(), "k", 1)
		if !slices.Equal(got, []core.Place{{Instance: "a", Granted: true, Held: 1}, {Instance: "b", Self: true, Wanted: 1}}) || err != nil {
			t.Errorf("PermitQueue gave %+v, %v", got, err)
		}
		wantQueue(t, b)
	})
}

func TestInstanceNames(t *testing.T) {
	bubble(t, "odd ones", func(t *testing.T) {
		host, longest := memory(os.Hostname()), strings.Repeat("\xff", core.MaxInstanceLen)
		for name, shown := range map[string]string{"": fmt.Sprintf("%s:%d", host, os.Getpid()), "\x00\n<b>": "\x00\n<b>", longest: longest} {
			l := newLocker(t, core.InProcess(), core.WithInstance(name))
			mustLock(t, t.Context(), l, "k")
			wantQueue(t, l, core.Place{Instance: shown, Self: true, Granted: true})
		}
		if _, err := core.New("test", core.InProcess(), core.WithInstance(longest+"x")); err == nil || !strings.Contains(err.Error(), "the limit is 256") {
			t.Errorf("a name that is too long gave %v", err)
		}
	})
	bubble(t, "a name lasts as long as a ticket, and comes back with the next", func(t *testing.T) {
		for _, lease := range []time.Duration{100 * time.Millisecond, lease, time.Minute} {
			store := core.InProcess()
			l := newLocker(t, store, core.WithInstance("a"), core.WithLease(lease))
			for range 2 {
				g := mustLock(t, t.Context(), l, "k")
				for range 30 {
					reader := newLocker(t, store, core.WithResultCache(0), core.WithPool(1, time.Hour)) // which knows no name yet
					wantQueue(t, reader, core.Place{Instance: "a", Granted: true})
					wantErr(t, reader.Close(t.Context()), nil)
					pass(lease / 2)
				}
				mustUnlock(t, g)
				pass(5 * time.Minute)
			}
		}
	})
	bubble(t, "Close removes it, unless it leaves a holder's ticket", func(t *testing.T) {
		store := core.InProcess()
		k, holder := fullLinkTo(store), newLocker(t, store, core.WithInstance("holder"))
		l := newLocker(t, k)
		wantFree(t, l, "other")
		mustLock(t, t.Context(), holder, "k")
		synctest.Wait()
		// A ticket that its Locker knows nothing of shows what has become of the name.
		memory(k.session.Acquire(t.Context(), core.AcquireRequest{Ticket: core.Ticket{Key: "k", ID: 1 << 40}, Queue: true}))
		wantErr(t, l.Close(t.Context()), nil)
		wantErr(t, holder.Close(ended()), context.Canceled)
		wantQueue(t, newLocker(t, store), core.Place{Instance: "holder", Granted: true}, core.Place{Instance: k.settings.ID})
	})
	bubble(t, "brief locks cost no call after the first", func(t *testing.T) {
		k := fullLinkTo(core.InProcess())
		l := newLocker(t, k)
		pass(time.Minute)
		want(t, "calls while idle", k.count(), 0)
		for _, pause := range []time.Duration{0, 7 * time.Millisecond, 2 * lease} {
			for range 100 {
				wantFree(t, l, "k")
				pass(pause)
			}
		}
		want(t, "calls for 300 sections", k.count(), 2*300+1)
	})
	bubble(t, "a busy process stores its name once in a lease", func(t *testing.T) {
		k := fullLinkTo(core.InProcess())
		l := newLocker(t, k)
		for range 2000 {
			g := mustLock(t, t.Context(), l, "k")
			pass(30 * time.Millisecond)
			mustUnlock(t, g)
		}
		want(t, "names stored in a minute", k.count("name"), 6)
	})
	for what, f := range map[string]fault{"hangs": blackHole, "fails": refuse, "is forbidden": func(context.Context, string, func()) error { return errors.ErrUnsupported }} {
		bubble(t, "nothing else suffers if storing it "+what, func(t *testing.T) {
			store := core.InProcess()
			k, reader := fullLinkTo(store), newLocker(t, store)
			k.set(first(1000, "name", f), false)
			l, began := newLocker(t, k, core.WithInstance("a")), time.Now()
			g := mustLock(t, t.Context(), l, "k")
			want(t, "the wait for the lock", time.Since(began), 0)
			wantQueue(t, reader, core.Place{Instance: k.settings.ID, Granted: true})
			pass(time.Minute)
			began = time.Now()
			wantQueue(t, reader, core.Place{Instance: k.settings.ID, Granted: true})
			want(t, "the second wait for the name", time.Since(began), 0)
			want(t, "failures", l.Snapshot().Backend.Failures, 0)

			k.heal()
			pass(2 * lease)
			wantQueue(t, reader, core.Place{Instance: "a", Granted: true})
			mustUnlock(t, g)
		})
	}
}

func TestPing(t *testing.T) {
	bubble(t, "it finds a silent store however short its deadline is", func(t *testing.T) {
		k := linkTo(core.InProcess())
		l := newLocker(t, k)
		wantErr(t, l.Ping(t.Context()), nil)
		pass(time.Minute)
		k.cut(blackHole)
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		began := time.Now()
		wantErr(t, l.Ping(ctx), core.ErrUnavailable, context.DeadlineExceeded)
		want(t, "the wait", time.Since(began), 100*time.Millisecond)
		pass(3 * time.Second)
		if h := l.Snapshot().Backend; h.Available || h.Since.Before(began) || h.LastErrorAt.Before(began) {
			t.Fatalf("the health is %+v", h)
		}
		k.heal()
		wantErr(t, l.Ping(t.Context()), nil)
		want(t, "available", l.Snapshot().Backend.Available, true)
		wantFree(t, l, "k")
	})
	bubble(t, "it asks the store of records too", func(t *testing.T) {
		k := linkTo(core.InProcess())
		l := newLocker(t, core.InProcess(), core.WithRecords(k))
		k.cut(refuse)
		err := l.Ping(t.Context())
		wantErr(t, err, core.ErrUnavailable, errRefused)
		want(t, "it names the store", strings.Contains(err.Error(), "the store of records"), true)
		want(t, "available", l.Snapshot().Backend.Available, false)
	})
	bubble(t, "it leaves no ticket", func(t *testing.T) {
		k := fullLinkTo(core.InProcess())
		l := newLocker(t, k)
		wantErr(t, l.Ping(t.Context()), nil)
		synctest.Wait()
		want(t, "tickets", len(memory(l.Queue(t.Context(), k.lastTicket().Key))), 0)
	})
}

func TestAnOperatorsCallsAreRefusedAsOthersAre(t *testing.T) {
	for name, ask := range map[string]func(context.Context, *core.Locker, string) error{
		"Queue":   func(ctx context.Context, l *core.Locker, key string) error { return errorOf(l.Queue(ctx, key)) },
		"Inspect": func(ctx context.Context, l *core.Locker, key string) error { return errorOf(l.Inspect(ctx, key)) },
		"Forget":  func(ctx context.Context, l *core.Locker, key string) error { return l.Forget(ctx, key) },
	} {
		bubble(t, name, func(t *testing.T) {
			k := fullLinkTo(core.InProcess())
			l := newLocker(t, k)
			wantErr(t, ask(t.Context(), l, ""), core.ErrInvalidKey)
			wantErr(t, ask(t.Context(), l, strings.Repeat("k", core.MaxKeyLen+1)), core.ErrInvalidKey)
			wantErr(t, ask(ended(), l, "k"), context.Canceled)
			want(t, "calls", k.count(), 0)

			k.cut(blackHole)
			wantErr(t, ask(t.Context(), l, "k"), core.ErrUnavailable)
			began := time.Now()
			wantErr(t, ask(t.Context(), l, "k"), core.ErrUnavailable)
			want(t, "the wait in an outage", time.Since(began), 0)

			wantErr(t, l.Close(t.Context()), nil)
			wantErr(t, ask(t.Context(), l, "k"), core.ErrClosed)
			wantErr(t, l.Ping(t.Context()), core.ErrClosed)
		})
	}
}

func errorOf[T any](_ T, err error) error { return err }

func wantState(t *testing.T, l *core.Locker, state core.RecordState) core.Record {
	t.Helper()
	r, err := l.Inspect(t.Context(), "k")
	if r.State != state || err != nil {
		t.Fatalf("Inspect gave %+v, %v, want %v", r, err, state)
	}
	return r
}

func TestInspectChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := core.InProcess()
		k := fullLinkTo(store)
		tr := newTracer()
		l, operator, ctx := newLocker(t, store, tr.option()), newLocker(t, k), tr.request("payment")
		wantState(t, operator, core.RecordAbsent)
		began := time.Now()
		c := startOnce(ctx, l, core.Retention(time.Hour)).runs(t)
		for range 100 {
			wantState(t, operator, core.RecordRunning)
			wantErr(t, operator.Forget(t.Context(), "k"), core.ErrBusy)
			pass(lease / 7)
		}
		wantErr(t, c.ctx.Err(), nil)
		wantErr(t, c.finish(nil).returned(t), nil)
		for left := time.Hour; left > 0; left -= time.Minute {
			r := wantState(t, operator, core.RecordDone)
			if string(r.Result) != "result" || r.ExpiresIn != left || !r.Started.Equal(began) || r.TraceID != traceID(ctx) {
				t.Fatalf("with %v left, the record is %+v", left, r)
			}
			clear(r.Result)
			wantReplay(t, l)
			pass(time.Minute)
		}
		wantState(t, operator, core.RecordAbsent)
		want(t, "calls that are not reads", k.count()-k.count("peek"), 0)
	})
}

// holdBack makes a fault that keeps the next call of one kind from the store until deliver is called.
func holdBack(kind string) (f fault, deliver func()) {
	var held atomic.Pointer[func()]
	return func(_ context.Context, op string, send func()) error {
		if op == kind {
			held.CompareAndSwap(nil, &send)
		}
		return errRefused
	}, func() { (*held.Load())() }
}

func TestForget(t *testing.T) {
	bubble(t, "no process replays a lease later", func(t *testing.T) {
		store := core.InProcess()
		ran, cached, operator := newLocker(t, store), newLocker(t, store), newLocker(t, store)
		startOnce(t.Context(), ran).finish(nil)
		wantReplay(t, cached)
		wantReplay(t, operator)
		wantErr(t, operator.Forget(t.Context(), "k"), nil)
		startOnce(t.Context(), operator).runs(t).finish(core.Retryable(errRefused))
		pass(lease)
		for _, l := range []*core.Locker{ran, cached} {
			startOnce(t.Context(), l).runs(t).finish(core.Retryable(errRefused))
		}
	})
	bubble(t, "nor to a caller who waited for a slow save", func(t *testing.T) {
		store := core.InProcess()
		k := linkTo(store)
		l := newLocker(t, k, core.WithStoreTimeout(time.Hour))
		c := startOnce(t.Context(), l).runs(t)
		k.set(first(1, "swap", slowReply(2*lease)), false)
		c.finish(nil)
		wantErr(t, newLocker(t, store).Forget(t.Context(), "k"), nil)
		pass(lease)
		late := startOnce(t.Context(), l, core.AwaitResult(time.Hour))
		pass(lease)
		late.runs(t)
	})
	for name, meanwhile := range map[string]func(*testing.T, *core.Locker){
		"nothing":         func(*testing.T, *core.Locker) {},
		"a second Forget": func(t *testing.T, l *core.Locker) { wantErr(t, l.Forget(t.Context(), "k"), nil) },
		"a run that frees the key": func(t *testing.T, l *core.Locker) {
			startOnce(t.Context(), l).runs(t).finish(core.Retryable(errRefused))
		},
	} {
		bubble(t, "a late save or renewal brings nothing back, after "+name, func(t *testing.T) {
			store := core.InProcess()
			k, operator := fullLinkTo(store), newLocker(t, store)
			l := newLocker(t, k)
			c := startOnce(t.Context(), l).runs(t)
			cut, deliverRenewal := holdBack("swap")
			k.cut(cut)
			pass(lease)
			wantState(t, operator, core.RecordUnknown)
			wantErr(t, l.Forget(t.Context(), "k"), core.ErrBusy) // its function still runs there
			wantErr(t, operator.Forget(t.Context(), "k"), nil)
			meanwhile(t, operator)
			c.finish(nil)
			pass(5 * time.Minute)

			deliverRenewal()
			swaps := k.count("swap")
			k.heal()
			pass(time.Minute)
			want(t, "late saves", k.count("swap")-swaps, 1)
			wantState(t, operator, core.RecordAbsent)
			startOnce(t.Context(), l).runs(t)
		})
	}
	bubble(t, "an attempt that comes back in time is left", func(t *testing.T) {
		store := core.InProcess()
		k, operators := linkTo(store), fullLinkTo(store)
		c := startOnce(t.Context(), newLocker(t, k)).runs(t)
		k.cut(refuse)
		pass(lease)
		operators.set(first(1, "forget", func(_ context.Context, _ string, send func()) error {
			k.heal()
			time.Sleep(900 * time.Millisecond) // for a renewal
			send()
			return nil
		}), false)
		operator := newLocker(t, operators)
		wantErr(t, operator.Forget(t.Context(), "k"), core.ErrBusy)
		wantState(t, operator, core.RecordRunning)
		c.finish(nil)
		wantReplay(t, operator)
	})
	bubble(t, "a second try spares the run that the first made way for", func(t *testing.T) {
		store := core.InProcess()
		k, l := fullLinkTo(store), newLocker(t, store)
		startOnce(t.Context(), l).finish(errRefused)
		k.set(first(1, "forget", loseReply), false)
		operator := newLocker(t, k)
		forget := call(t.Context(), func(ctx context.Context) (*core.Guard, error) { return nil, operator.Forget(ctx, "k") })
		startOnce(t.Context(), l).runs(t).finish(nil)
		pass(lease)
		wantErr(t, forget.returned(t), core.ErrBusy)
		wantReplay(t, operator)
	})
	bubble(t, "a record that cannot be read is left", func(t *testing.T) {
		k := fullLinkTo(core.InProcess())
		l := newLocker(t, k)
		k.session.Swap(t.Context(), []core.SwapRequest{{Key: "k", New: []byte("\x02later"), Keep: time.Hour}})
		wantState(t, l, core.RecordUnknown)
		wantErr(t, l.Forget(t.Context(), "k"), errors.ErrUnsupported)
		wantErr(t, retry(t, l), core.ErrOutcomeUnknown)
	})
}
