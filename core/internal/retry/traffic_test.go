package retry

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlock/tierlock/core/internal/errs"
	"github.com/tierlock/tierlock/core/internal/tasks"
)

const (
	mib     = 1 << 20
	timeout = 2500 * time.Millisecond
)

// A slowLink is a store that takes 40 ms for each MiB, one transfer at a time.
type slowLink struct {
	*Client
	wire          chan struct{}
	frozen        atomic.Bool
	tries, onWire atomic.Int64
	t             *testing.T
}

func withSlowLink(t *testing.T, test func(*testing.T, *slowLink)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, &slowLink{t: t, wire: make(chan struct{}, 1), Client: New(Config{
			Shutdown: t.Context(), Tasks: new(tasks.Group), Timeout: timeout,
			ProbeKey: func(string) (string, bool) { return "probe", true },
			Probe:    func(context.Context, string) error { return errs.ErrSilent },
			OnOutage: func(string, error) {}, OnProgress: func() {},
		})})
	})
}

func (l *slowLink) call(sent, received int) error {
	return l.Do("k", func(ctx context.Context) error {
		l.tries.Add(1)
		return l.Transfer(ctx, "k", sent, func(ctx context.Context) (int, error) {
			defer l.onWire.Add(int64(-sent))
			if n := l.onWire.Add(int64(sent)); n > windowUnits*windowUnit+windowUnit {
				l.t.Errorf("%d bytes are being sent", n)
			}
			select {
			case l.wire <- struct{}{}:
			case <-ctx.Done():
				return 0, ctx.Err()
			}
			time.Sleep(time.Duration(sent+received) * 40 * time.Millisecond / mib)
			if <-l.wire; l.frozen.Load() {
				<-ctx.Done()
			}
			return received, ctx.Err()
		})
	})
}

func TestTransfersThatWaitTheirTurnAreTriedOnce(t *testing.T) {
	for _, size := range [][2]int{{mib, 0}, {100, mib}} {
		withSlowLink(t, func(t *testing.T, l *slowLink) {
			var callers sync.WaitGroup
			for range 500 {
				callers.Go(func() {
					if err := l.call(size[0], size[1]); err != nil {
						t.Error(err)
					}
				})
				synctest.Wait() // so that they reach the link in the order in which they began
			}
			if callers.Wait(); l.tries.Load() != 500 {
				t.Errorf("500 calls took %d tries", l.tries.Load())
			}
		})
	}
}

func TestASmallTransferPassesLargeOnes(t *testing.T) {
	withSlowLink(t, func(t *testing.T, l *slowLink) {
		var callers sync.WaitGroup
		defer callers.Wait()
		for range 100 {
			callers.Go(func() { _ = l.call(mib, 0) })
		}
		synctest.Wait()
		began := time.Now()
		if err := l.call(100, 0); err != nil || time.Since(began) > 100*time.Millisecond {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}

func TestWaitingTransfersAreRefusedInTimeWhenTheStoreFreezes(t *testing.T) {
	withSlowLink(t, func(t *testing.T, l *slowLink) {
		var callers sync.WaitGroup
		for range 500 {
			callers.Go(func() { _ = l.call(mib, 0) })
		}
		time.Sleep(5 * time.Second)
		l.frozen.Store(true)
		froze := time.Now()
		if callers.Wait(); time.Since(froze) > timeout+2*40*time.Millisecond { // each try may end while it is on the wire
			t.Errorf("the last was refused after %v", time.Since(froze))
		}
		if err := l.call(mib, 0); !errors.Is(err, errs.ErrUnavailable) || l.Outage("k") == nil {
			t.Errorf("the next got %v, and the outage is %v", err, l.Outage("k"))
		}
	})
}

func TestLaterTransfersDoNotProlongAStuckOne(t *testing.T) {
	withSlowLink(t, func(t *testing.T, l *slowLink) {
		var callers sync.WaitGroup
		defer callers.Wait()
		callers.Go(func() {
			for range 500 {
				_ = l.call(mib, 0)
			}
		})
		synctest.Wait()
		began := time.Now()
		err := l.Try("k", &l.whole, func(ctx context.Context) error {
			return l.Transfer(ctx, "k", 100, func(ctx context.Context) (int, error) {
				<-ctx.Done()
				return 0, ctx.Err()
			})
		})
		if err == nil || time.Since(began) > timeout*3/2 {
			t.Errorf("got %v after %v", err, time.Since(began))
		}
	})
}
