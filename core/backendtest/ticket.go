package backendtest

import (
	"context"
	"errors"
	"time"

	"github.com/tierlock/tierlock/core"
)

// A ticket makes the calls that name one [core.Ticket], and ends the case if
// one of them goes wrong.
type ticket struct {
	*process
	id     core.Ticket
	shared bool
	last   core.AcquireResult
}

func (p *process) writer(key string) *ticket {
	return &ticket{process: p, id: core.Ticket{Key: key, ID: p.lastID.Add(1)}}
}

func (p *process) reader(key string) *ticket {
	p.Helper()
	need[core.SharedSession](p)
	t := p.writer(key)
	t.shared = true
	return t
}

func (t *ticket) request(queue bool) core.AcquireRequest {
	return core.AcquireRequest{Ticket: t.id, Queue: queue, Trace: "0af7651916cd43dd8448eb211c80319cb7ad6b7169203331"}
}

func (t *ticket) callAcquire(ctx context.Context, queue bool) (core.AcquireResult, error) {
	if t.shared {
		return t.session.(core.SharedSession).AcquireShared(ctx, t.request(queue))
	}
	return t.session.Acquire(ctx, t.request(queue))
}

// saveResult keeps the result of a call, and reports whether it is a grant.
func (t *ticket) saveResult(res core.AcquireResult, err error) bool {
	t.Helper()
	t.must("Acquire", err)
	if res.Granted && (res.Epoch <= 0 || res.Epoch >= 1<<53) {
		t.Fatalf("epoch %d is not between 0 and 1<<53", res.Epoch)
	}
	t.last = res
	return res.Granted
}

// acquire queues the ticket unless it is queued, and reports whether it is granted.
func (t *ticket) acquire() bool {
	t.Helper()
	return t.saveResult(t.callAcquire(t.ctx(), true))
}

// tryAcquire is acquire for a ticket that will not wait.
func (t *ticket) tryAcquire() bool {
	t.Helper()
	return t.saveResult(t.callAcquire(t.ctx(), false))
}

func (t *ticket) mustHold() *ticket {
	t.Helper()
	if !t.acquire() {
		t.Fatalf("a ticket for %.40q must wait, though nothing should be in its way", t.id.Key)
	}
	return t
}

func (t *ticket) mustWait() *ticket {
	t.Helper()
	if t.acquire() {
		t.Fatalf("a ticket for %.40q is granted out of turn", t.id.Key)
	}
	return t
}

func (t *ticket) mustBeRefused() {
	t.Helper()
	if t.tryAcquire() {
		t.Fatalf("a ticket for %.40q that would not wait is granted out of turn", t.id.Key)
	}
}

// mustFollow checks that t's grant is numbered after an earlier one.
func (t *ticket) mustFollow(epoch int64) *ticket {
	t.Helper()
	if t.last.Epoch <= epoch {
		t.Fatalf("epoch %d came after %d", t.last.Epoch, epoch)
	}
	return t
}

func (t *ticket) renewal() core.RenewRequest {
	return core.RenewRequest{Ticket: t.id, Epoch: t.last.Epoch}
}

func (p *process) renewAll(reqs ...core.RenewRequest) []error {
	p.Helper()
	errs := p.session.Renew(p.ctx(), reqs)
	if len(errs) != len(reqs) {
		p.Fatalf("Renew gave %d results for %d requests", len(errs), len(reqs))
	}
	return errs
}

// renew reports whether the ticket is still held.
func (t *ticket) renew() bool {
	t.Helper()
	err := t.renewAll(t.renewal())[0]
	if !errors.Is(err, core.ErrLost) {
		t.must("Renew", err)
	}
	return err == nil
}

func (t *ticket) release() {
	t.Helper()
	t.must("Release", t.session.Release(t.ctx(), core.ReleaseRequest{Ticket: t.id}))
}

// releaseIfPresent releases a ticket that may be gone.
func (t *ticket) releaseIfPresent() {
	t.Helper()
	if err := t.session.Release(t.ctx(), core.ReleaseRequest{Ticket: t.id}); !errors.Is(err, core.ErrLost) {
		t.must("Release", err)
	}
}

// A renewer prolongs something that has a short lease, and knows whether it
// has always been in time.
type renewer struct {
	*env
	last time.Time // the start of the latest call that prolonged it
}

// startLease makes the call that starts a short lease.
func (e *env) startLease(first func()) *renewer {
	k := &renewer{env: e, last: time.Now()}
	first()
	return k
}

// expect checks something that is true while the lease lasts. It skips the case
// if a stall may have let the lease run out.
func (k *renewer) expect(ok bool, failure string) {
	k.Helper()
	if age := time.Since(k.last); age > k.short*9/10 {
		k.Skipf("held up for %v of a lease of %v", age, k.short)
	}
	if !ok {
		k.Fatal(failure)
	}
}

// renewPastLease calls prolong again and again, for longer than any store should
// let a single lease run.
func (k *renewer) renewPastLease(prolong func() bool, failure string) {
	k.Helper()
	for end := time.Now().Add(k.short * 5 / 2); time.Now().Before(end); {
		time.Sleep(k.short / 5)
		start := time.Now()
		k.expect(prolong(), failure)
		k.last = start
	}
}
