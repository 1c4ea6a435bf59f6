package patience

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

type valueKey struct{}

// A scene is a caller and a limit, and the means to end them.
type scene struct {
	*Patience
	limit            *Limit
	cancel, shutdown func()
}

func newScene(t *testing.T) scene {
	caller, cancel := context.WithCancel(context.WithValue(t.Context(), valueKey{}, "the caller's"))
	locker, shutdown := context.WithCancel(t.Context())
	return scene{&Patience{Caller: caller}, NewLimit(locker, time.Second), cancel, shutdown}
}

var endings = map[string]struct {
	end  func(scene)
	want error
}{
	"cancel":    {func(s scene) { s.cancel() }, context.Canceled},
	"interrupt": {func(s scene) { s.Interrupt() }, context.Canceled},
	"shutdown":  {func(s scene) { s.shutdown() }, context.Canceled},
	"timeout":   {func(scene) { time.Sleep(time.Second) }, context.DeadlineExceeded},
}

// These are the ways in which a back end may wait for its context.
var waits = map[string]func(context.Context) error{
	"Await": func(ctx context.Context) error { return Await(ctx, make(chan struct{}, 1)) },
	"Done": func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	},
	"a child": func(ctx context.Context) error {
		child, cancel := context.WithCancel(ctx)
		defer cancel()
		return errors.Join(Await(child, make(chan struct{}, 1)), context.Cause(child))
	},
}

func TestEveryEndingEndsEveryWait(t *testing.T) {
	for ending, e := range endings {
		for way, wait := range waits {
			for _, before := range []bool{true, false} {
				synctest.Test(t, func(t *testing.T) {
					s, returned := newScene(t), make(chan error, 1)
					if before {
						e.end(s)
						synctest.Wait()
					}
					go func() { returned <- s.During(s.limit, wait) }()
					if synctest.Wait(); !before {
						if len(returned) > 0 {
							t.Fatalf("%s returned for no reason", way)
						}
						e.end(s)
						synctest.Wait()
					}
					if len(returned) == 0 {
						t.Fatalf("%s outlasted %s (before it began: %t)", way, ending, before)
					}
					if err := <-returned; !errors.Is(err, e.want) {
						t.Errorf("%s gave %v after %s", way, err, ending)
					}
				})
			}
		}
	}
}

func TestErrAndDoneAgree(t *testing.T) {
	for ending, e := range endings {
		synctest.Test(t, func(t *testing.T) {
			s := newScene(t)
			_ = s.During(s.limit, func(ctx context.Context) error {
				if ctx.Err() != nil || ctx.Value(valueKey{}) != nil {
					t.Errorf("at first, Err is %v and the value is %v", ctx.Err(), ctx.Value(valueKey{}))
				}
				e.end(s)
				synctest.Wait()
				err := ctx.Err()
				select {
				case <-ctx.Done():
				default:
					t.Errorf("%s: Done is open", ending)
				}
				if s.cancel(); !errors.Is(err, e.want) || !errors.Is(ctx.Err(), e.want) {
					t.Errorf("%s: Err was %v, and then %v", ending, err, ctx.Err())
				}
				return nil
			})
		})
	}
}

func TestAContextEndsWithItsCallAndLeavesTheChannelAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, wake := newScene(t), make(chan struct{}, 1)
		var kept context.Context
		if err := s.During(s.limit, func(ctx context.Context) error {
			kept = ctx
			go Wake(wake)
			return Await(ctx, wake)
		}); err != nil || kept.Err() == nil || s.Ended() {
			t.Errorf("the call gave %v, and afterwards its context %v", err, kept.Err())
		}
		s.Interrupt()
		time.Sleep(time.Hour)
		if len(wake) > 0 {
			t.Error("the channel's next user would wake for no reason")
		}
	})
}

// A deafContext has ended, and doesn't say so, as can one that a framework reuses.
type deafContext struct{ context.Context }

func (deafContext) Err() error { return nil }

func TestAwaitSucceedsOnlyIfWoken(t *testing.T) {
	s := newScene(t)
	s.cancel()
	s.Caller = deafContext{s.Caller}
	if s.During(s.limit, waits["Await"]) == nil {
		t.Error("the call passes for answered")
	}
}

func TestALimitWakesAllWhoStillWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limit, wakes, errs := NewLimit(t.Context(), time.Second), [6]chan struct{}{}, [6]error{}
		for i := range wakes {
			wakes[i] = make(chan struct{}, 1)
			go func() { errs[i] = Await(limit, wakes[i]) }()
			if synctest.Wait(); i%2 == 0 {
				Wake(wakes[i])
				synctest.Wait()
			}
		}
		time.Sleep(time.Second)
		synctest.Wait()
		for i, err := range errs {
			if errors.Is(err, context.DeadlineExceeded) != (i%2 == 1) || len(wakes[i]) > 0 {
				t.Errorf("waiter %d got %v, and has %d wake-ups left", i, err, len(wakes[i]))
			}
		}
	})
}

func TestACallThatOnlyAwaitsAllocatesOnce(t *testing.T) {
	s, wake := newScene(t), make(chan struct{}, 1)
	s.limit = NewLimit(t.Context(), time.Hour)
	s.limit.waiting++ // as in a batch, somebody else is waiting
	call := func(ctx context.Context) error {
		Wake(wake)
		return Await(ctx, wake)
	}
	if n := testing.AllocsPerRun(1000, func() { _ = s.During(s.limit, call) }); n > 1 {
		t.Errorf("%v allocations", n)
	}
}
