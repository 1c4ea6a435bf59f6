package core_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlock/tierlock/core"
)

func TestARetryableMarkFreesOneKey(t *testing.T) {
	for name, c := range map[string]struct {
		pass    func(inner error) error
		charges int
	}{
		"passed on":            {func(err error) error { return err }, 1},
		"wrapped":              {func(err error) error { return fmt.Errorf("sending the receipt: %w", err) }, 1},
		"joined":               {func(err error) error { return errors.Join(errors.New("other"), err) }, 1},
		"marked again":         {core.Retryable, 3},
		"joined with own mark": {func(err error) error { return errors.Join(err, core.Retryable(errRefused)) }, 3},
	} {
		bubble(t, name, func(t *testing.T) {
			l, charges := newLocker(t, core.InProcess()), 0
			for i := range 3 {
				_, _, err := l.Once(t.Context(), "charge", nil, func(ctx context.Context) ([]byte, error) {
					charges++
					_, _, err := l.Once(ctx, "receipt", nil, func(context.Context) ([]byte, error) { return nil, core.Retryable(errRefused) })
					return nil, c.pass(err)
				})
				if i < c.charges {
					wantErr(t, err, errRefused)
				} else {
					wantErr(t, err, core.ErrOutcomeUnknown)
				}
			}
			want(t, "charges", charges, c.charges)
		})
	}
}

// The second swap of a claim takes over from the record of an attempt that did nothing.
// Here its caller leaves while it is on its way, and it reaches the store before one of
// the swaps of the withdrawal, or after them all.
func TestATakeoverThatArrivesLateLeavesTheKeyFree(t *testing.T) {
	for arrivesBefore := 3; arrivesBefore <= 5; arrivesBefore++ {
		bubble(t, fmt.Sprint("before swap ", arrivesBefore), func(t *testing.T) {
			k, l, rival := pair(t)
			startOnce(t.Context(), rival).runs(t).finish(core.Retryable(errRefused))
			late := make(chan func(), 1)
			k.set(func(ctx context.Context, op string, send func()) error {
				switch k.count("swap") {
				case 2:
					late <- send
					return blackHole(ctx, op, send)
				case arrivesBefore:
					(<-late)()
				}
				send()
				return nil
			}, false)
			c := startOnce(t.Context(), l)
			c.cancel()
			wantErr(t, c.returned(t), context.Canceled)
			if k.heal(); len(late) > 0 {
				(<-late)()
			}
			startOnce(t.Context(), rival).runs(t).finish(core.Retryable(errRefused))
			pass(2 * lease) // the claim's second try changes nothing either
			startOnce(t.Context(), rival).runs(t)
		})
	}
}

func TestAClaimIsWithdrawnAfterALongOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, l, rival := pair(t)
		k.cut(func(ctx context.Context, op string, send func()) error {
			k.cut(refuse)
			return loseReply(ctx, op, send)
		})
		wantErr(t, retry(t, l), core.ErrUnavailable)
		pass(time.Hour)
		k.heal()
		pass(time.Second)
		startOnce(t.Context(), rival).runs(t)
	})
}

func TestANilFunctionLeavesTheKeyFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, l, rival := pair(t)
		_, _, err := l.Once(t.Context(), "k", fingerprint, nil)
		want(t, "error", fmt.Sprint(err), "tierlock: Once got a nil function; give it one")
		startOnce(t.Context(), rival).runs(t)
	})
}

func TestAFunctionThatOutlivesItsLeaseKeepsItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, l, rival := pair(t, core.WithLease(500*time.Millisecond))
		c := startOnce(t.Context(), l, core.Retention(2*time.Second)).runs(t)
		k.cut(refuse)
		pass(600 * time.Millisecond)
		want(t, "cause", context.Cause(c.ctx), core.ErrLost)
		k.heal()
		for range 10 {
			pass(2500 * time.Millisecond)
			wantErr(t, retry(t, rival, core.Rerun()), core.ErrBusy)
		}
		c.finish(nil)
		wantReplay(t, rival)
	})
}

func TestARerunThatNeverStartsLeavesTheEarlierAttemptItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, l, rival := pair(t)
		earlier := startOnce(t.Context(), l).runs(t)
		k.cut(refuse)
		pass(lease)

		other := linkTo(k.store)
		other.set(func(ctx context.Context, op string, send func()) error {
			if other.count("swap") == 2 { // the takeover
				other.cut(refuse)
				return errRefused
			}
			send()
			return nil
		}, false)
		wantErr(t, retry(t, newLocker(t, other), core.Rerun()), core.ErrUnavailable)
		k.heal()
		pass(time.Second)
		other.heal()
		pass(time.Second)

		wantErr(t, retry(t, rival, core.Rerun()), core.ErrBusy)
		earlier.finish(nil)
		wantReplay(t, rival)
	})
}
