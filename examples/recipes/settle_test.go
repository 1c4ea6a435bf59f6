package recipes

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
)

// A payment is one request of Ann's, and the books that it is entered in.
type payment struct {
	world
	charges atomic.Int64
}

func (p *payment) charge() { p.charges.Add(1) }

func (p *payment) send(process int, handle func()) int {
	once := httplock.Idempotent(p.lockers[process], middleware.Header("User"))
	return send(once(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { handle() })), "", "User", "ann", "Idempotency-Key", "pay-1").Code
}

var paymentKey = middleware.RecordKey("ann", "pay-1")

// settle's look at the books takes a while to come back.
func (p *payment) settle(process int, delay time.Duration) (core.RecordState, error) {
	return settle(p.Context(), p.lockers[process], paymentKey, func(context.Context) (bool, error) {
		defer time.Sleep(delay)
		return p.charges.Load() > 0, nil
	})
}

func (p *payment) wantSettled(state core.RecordState, target error) {
	p.Helper()
	got, err := p.settle(1, 0)
	p.wantErr("settle", err, target)
	want(p.world, "state", got, state)
}

func (p *payment) wantRetry(status int, charges int64) {
	p.Helper()
	want(p.world, "the retry", p.send(2, p.charge), status)
	want(p.world, "charges", p.charges.Load(), charges)
}

func crashedBeforeCharging(w world) *payment {
	p := &payment{world: w}
	p.send(0, func() { w.Kill(w.lockers[0]) })
	p.wantRetry(500, 0)
	pass(settleAfter)
	return p
}

func TestSettle(t *testing.T) {
	inWorld(t, "a crash before the charge", func(w world) {
		p := crashedBeforeCharging(w)
		p.wantSettled(core.RecordAbsent, nil)
		p.wantRetry(200, 1)
		p.wantSettled(core.RecordDone, nil)
		p.wantRetry(200, 1)
	})
	inWorld(t, "a crash after the charge", func(w world) {
		p := &payment{world: w}
		p.send(0, func() { p.charge(); w.Kill(w.lockers[0]) })
		pass(settleAfter)
		p.wantSettled(core.RecordUnknown, nil)
		p.wantRetry(500, 1)
	})
	inWorld(t, "an attempt that is cut off, and charges later", func(w world) {
		p := &payment{world: w}
		p.send(0, func() {
			p.wantSettled(core.RecordRunning, nil)
			w.Disconnect(w.lockers[0])
			pass(time.Minute)
			p.wantSettled(core.RecordUnknown, errTooSoon)
			p.charge()
		})
		p.wantRetry(500, 1)
	})
	inWorld(t, "two operators, and a retry between them", func(w world) {
		p := crashedBeforeCharging(w)
		first := w.start(func() { _, _ = p.settle(1, time.Second) })
		second := w.start(func() { _, _ = p.settle(2, 5*time.Second) })
		first()
		pass(time.Second)
		p.wantRetry(200, 1)
		second()
		pass(lease)
		p.wantRetry(200, 1)
	})
	inWorld(t, "trouble forgets nothing", func(w world) {
		p := crashedBeforeCharging(w)
		for target, trouble := range map[error]func() error{
			errFailed:           func() error { return errFailed },
			core.ErrLost:        func() error { w.LoseLease(core.Key("settle", paymentKey)); return nil },
			core.ErrUnavailable: func() error { w.Down(); return nil },
		} {
			_, err := settle(w.Context(), w.lockers[1], paymentKey, func(context.Context) (bool, error) { return false, trouble() })
			w.wantErr("settle", err, target)
			w.Up()
			pass(lease)
			p.wantRetry(500, 0)
		}
	})
}
