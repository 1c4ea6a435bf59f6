package core_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
)

func TestShared(t *testing.T) {
	bubble(t, "readers who come together cost what one does", func(t *testing.T) {
		k, l, rival := pair(t)
		k.set(slowReply(time.Millisecond), false)
		readers := make([]*caller, 2000)
		for i := range readers {
			readers[i] = queue(t.Context(), l, "k", core.Shared())
		}
		pass(time.Millisecond)
		mustUnlock(t, mustLock(t, t.Context(), rival, "k", core.Shared(), core.Wait(0)))
		for _, r := range readers {
			want(t, "token", r.holds(t).Token(), 0)
			mustUnlock(t, r.guard)
		}
		want(t, "calls", k.count(), 2)
	})
	bubble(t, "overlapping readers do not starve a writer elsewhere", func(t *testing.T) {
		_, l, rival := pair(t)
		reader := mustLock(t, t.Context(), l, "k", core.Shared())
		writer, start := queue(t.Context(), rival, "k"), time.Now()
		var next *caller
		for !isClosed(writer.done) {
			if next != nil {
				reader = next.holds(t)
			}
			pass(4 * time.Millisecond)
			next = queue(t.Context(), l, "k", core.Shared())
			mustUnlock(t, reader)
			pass(0)
		}
		want(t, "wait", time.Since(start), 12*time.Millisecond)
		next.waits(t)
		mustUnlock(t, writer.holds(t))
		next.holds(t)
	})
	bubble(t, "a long reader keeps no other reader out", func(t *testing.T) {
		_, l, rival := pair(t)
		long := mustLock(t, t.Context(), l, "k", core.Shared())
		for range 30 {
			pass(time.Second)
			mustUnlock(t, mustLock(t, t.Context(), l, "k", core.Shared(), core.Wait(0)))
			wantBusy(t, rival, "k")
		}
		mustUnlock(t, long)
		wantFree(t, rival, "k")
	})
	bubble(t, "a writer behind its own process's readers is not overtaken", func(t *testing.T) {
		_, l, rival := pair(t)
		reader := mustLock(t, t.Context(), l, "k", core.Shared())
		writer := queue(t.Context(), l, "k")
		later := queue(t.Context(), rival, "k", core.Shared()).waits(t)
		mustUnlock(t, reader)
		later.waits(t)
		mustUnlock(t, writer.holds(t))
		later.holds(t)
	})
	bubble(t, "a writer who gives up lets in the readers behind it", func(t *testing.T) {
		_, l, rival := pair(t)
		mustLock(t, t.Context(), rival, "k", core.Shared())
		writer := queue(t.Context(), l, "k")
		reader := queue(t.Context(), l, "k", core.Shared()).waits(t)
		writer.cancel()
		reader.holds(t)
	})
	bubble(t, "one reader's HoldFor leaves the others alone", func(t *testing.T) {
		_, l, rival := pair(t)
		short := mustLock(t, t.Context(), l, "k", core.Shared(), core.HoldFor(time.Second))
		long := mustLock(t, t.Context(), l, "k", core.Shared())
		pass(3 * lease)
		wantBusy(t, rival, "k")
		wantErr(t, short.Unlock(), core.ErrLost)
		mustUnlock(t, long)
	})
}

func TestLockAll(t *testing.T) {
	bubble(t, "takes each key once, with its own token", func(t *testing.T) {
		_, l, rival := pair(t)
		g, err := l.LockAll(t.Context(), []string{"b", "a", "b"})
		want(t, "error", err, nil)
		want(t, "Token", g.Token(), g.TokenFor("a"))
		want(t, "token of another key", g.TokenFor("c"), 0)
		want(t, "nested token", mustLock(t, g.Context(), l, "b").Token(), g.TokenFor("b"))
		want(t, "has tokens", g.TokenFor("a") > 0 && g.TokenFor("b") > 0, true)
		wantBusy(t, rival, "a")
		mustUnlock(t, g)
		wantFree(t, rival, "a")
	})
	bubble(t, "waits no longer than Wait in all, and then holds none", func(t *testing.T) {
		_, l, rival := pair(t)
		a := mustLock(t, t.Context(), rival, "a")
		mustLock(t, t.Context(), rival, "c")
		time.AfterFunc(3*time.Second, func() { _ = a.Unlock() })
		start := time.Now()
		_, err := l.LockAll(t.Context(), []string{"c", "b", "a"}, core.Wait(5*time.Second))
		wantErr(t, err, core.ErrTimeout)
		want(t, "wait", time.Since(start), 5*time.Second)
		wantFree(t, rival, "a")
		wantFree(t, rival, "b")
		_, err = l.LockAll(t.Context(), []string{"c", "b"}, core.Wait(0))
		wantErr(t, err, core.ErrBusy)
		wantFree(t, rival, "b")
	})
	bubble(t, "ends when any key is lost", func(t *testing.T) {
		k, l, rival := pair(t)
		g, _ := l.LockAll(t.Context(), []string{"a", "b"})
		want(t, "release", k.session.Release(t.Context(), core.ReleaseRequest{Ticket: k.lastTicket()}), nil)
		<-g.Lost()
		wantErr(t, g.Unlock(), core.ErrLost)
		wantFree(t, rival, "a")
	})
	bubble(t, "fails if a key is lost while it waits for another", func(t *testing.T) {
		k, l, rival := pair(t)
		b := mustLock(t, t.Context(), rival, "b")
		w := call(t.Context(), func(ctx context.Context) (*core.Guard, error) { return l.LockAll(ctx, []string{"a", "b"}) })
		k.set(first(99, "renew", refuse), false)
		pass(lease)
		mustUnlock(t, b)
		wantErr(t, w.returned(t), core.ErrLost)
		wantFree(t, rival, "b")
	})
	bubble(t, "refuses bad keys before it takes any", func(t *testing.T) {
		k, l, _ := pair(t)
		many := make([]string, core.MaxKeys+1)
		for i := range many {
			many[i] = strconv.Itoa(i)
		}
		for _, keys := range [][]string{nil, many, {"a", ""}} {
			_, err := l.LockAll(t.Context(), keys)
			wantErr(t, err, core.ErrInvalidKey)
		}
		want(t, "calls", k.count(), 0)
		many[0] = many[1]
		g, err := l.LockAll(t.Context(), many)
		want(t, "error at the limit", err, nil)
		mustUnlock(t, g)
	})
}

func TestReadOptimistic(t *testing.T) {
	errTorn := errors.New("torn")
	type world struct {
		k        *link
		l, rival *core.Locker
	}
	for name, c := range map[string]struct {
		during func(*testing.T, world)
		runs   int
	}{
		"nothing happens":         {func(*testing.T, world) {}, 1},
		"another key is written":  {func(t *testing.T, w world) { wantFree(t, w.rival, "other") }, 1},
		"a reader comes and goes": {func(t *testing.T, w world) { mustUnlock(t, mustLock(t, t.Context(), w.rival, "k", core.Shared())) }, 1},
		"a writer here":           {func(t *testing.T, w world) { wantFree(t, w.l, "k") }, 2},
		"a writer elsewhere":      {func(t *testing.T, w world) { wantFree(t, w.rival, "k") }, 2},
		"the check fails":         {func(_ *testing.T, w world) { w.k.set(first(2, "validate", refuse), false) }, 2},
		"a degraded writer here": {func(t *testing.T, w world) {
			w.k.cut(refuse)
			mustUnlock(t, mustLock(t, t.Context(), w.l, "k", core.LocalOnOutage()))
			w.k.heal()
			pass(time.Second)
		}, 2},
	} {
		bubble(t, name, func(t *testing.T) {
			var w world
			w.k, w.l, w.rival = pair(t)
			runs := 0
			err := w.l.ReadOptimistic(t.Context(), "k", func(ctx context.Context) error {
				_, locked := core.GuardFrom(ctx)
				runs++
				if want(t, "locked", locked, runs == 2); locked {
					return nil
				}
				c.during(t, w)
				return errTorn
			}, core.LocalOnOutage())
			want(t, "runs", runs, c.runs)
			want(t, "has the first run's error", errors.Is(err, errTorn), runs == 1)
		})
	}
	bubble(t, "waits for a writer who is already there", func(t *testing.T) {
		_, l, rival := pair(t)
		for _, writer := range []*core.Locker{l, rival} {
			g, runs := mustLock(t, t.Context(), writer, "k"), 0
			r := call(t.Context(), func(ctx context.Context) (*core.Guard, error) {
				return nil, l.ReadOptimistic(ctx, "k", func(context.Context) error { runs++; return nil })
			}).waits(t)
			mustUnlock(t, g)
			want(t, "error", r.returned(t), nil)
			want(t, "runs", runs, 1)
		}
	})
	bubble(t, "re-enters its caller's lock", func(t *testing.T) {
		_, l, _ := pair(t)
		g := mustLock(t, t.Context(), l, "k")
		want(t, "error", l.ReadOptimistic(g.Context(), "k", func(context.Context) error { return errTorn }), errTorn)
	})
}

func TestABackEndWithoutTheOptionalAbilities(t *testing.T) {
	l := newLocker(t, basic{core.InProcess()}, core.WithHandoff(0, 0))
	g := mustLock(t, t.Context(), l, "k")
	go func() { _ = g.Unlock() }()
	mustUnlock(t, mustLock(t, t.Context(), l, "k"))

	_, err := l.Lock(t.Context(), "k", core.Shared())
	_, _, onceErr := l.Once(t.Context(), "k", nil, nil)
	_, newErr := core.New("test", core.InProcess(), core.WithRecords(basic{core.InProcess()}))
	for _, err := range []error{err, onceErr, newErr, l.Check(core.Shared()), l.CheckOnce(), l.ReadOptimistic(t.Context(), "k", nil)} {
		wantErr(t, err, errors.ErrUnsupported)
	}
	want(t, "CheckOnce with WithRecords", newLocker(t, basic{core.InProcess()}, core.WithRecords(core.InProcess())).CheckOnce(), nil)
}
