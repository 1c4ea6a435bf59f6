package middleware

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"

	"github.com/tierlock/tierlock/core"
)

// An attempt is one request's try at running under an idempotency key.
type attempt struct {
	locker    *core.Locker
	key       string // as the client gave it, if it gave one
	recordKey string
	client    context.Context // the request's, which ends when its client leaves

	tx *transaction // under WithTransaction

	unrouted bool
	rerouted atomic.Pointer[storedResponse] // what an inner Idempotent saw of an unrouted request

	// decided is set by whichever comes first: the start of the handler, or
	// the client's leaving.
	decided atomic.Bool
	void    atomic.Bool // nothing happened
	refused atomic.Bool // the handler has sent a Refusal, whose status says nothing of what it did before

	inner atomic.Pointer[idempotent] // one further in that has the same key and a WithStoreIf
}

// IdempotencyKey returns the key that the handler runs under, without quotes.
// It is unique only together with the caller. Pass the request's context, or
// Gin's c.
func IdempotencyKey(ctx context.Context) (key string, ok bool) {
	for s := range scopeFrom(ctx).all {
		if s.attempt != nil && s.attempt.key != "" {
			return s.attempt.key, true
		}
	}
	return "", false
}

// NothingHappened tells Idempotent that the handler changed nothing, so its
// answer is not stored and a retry runs it again. Call it before the handler
// returns, with the request's context or Gin's c. For a request without an
// idempotency key it does nothing.
func NothingHappened(ctx context.Context) {
	for s := range scopeFrom(ctx).all {
		if s.attempt != nil {
			s.attempt.void.Store(true)
		}
	}
}

// frees reports whether an answer with this status leaves the key free for a fresh
// run. An unknown status, which is 0, never does.
func (a *attempt) frees(m *idempotent, status int) bool {
	switch status {
	case 0:
		return false
	case http.StatusTemporaryRedirect, http.StatusPermanentRedirect, http.StatusUnauthorized:
		return true // each tells the client to send the same request again
	case http.StatusTooManyRequests:
		if !a.refused.Load() {
			return true
		}
	}
	inner := a.inner.Load()
	return m.storeIf != nil && !m.storeIf(status) || inner != nil && !inner.storeIf(status)
}

// serveInside serves a request whose key a has claimed further out.
func (a *attempt) serveInside(x *exchange, sameRequest bool) {
	if !a.unrouted || x.route.NotFound || !sameRequest {
		x.pass()
		return
	}
	// The request has been routed afresh, as by Gin's HandleContext, and its answer
	// may go past the outer buffer.
	response := x.capture(x.scope.enter(x.original.Context()))
	a.rerouted.Store(&response)
	_ = x.response.send() // it fails only if the client has gone
}

// detach returns a context that outlives the client once the handler has begun,
// since work cut short would be the key's answer for good. The deadline of
// parent still ends it, and so does the loss of a lock around it.
func (a *attempt) detach(parent context.Context) (context.Context, func()) {
	a.client = parent
	ctx, cancel := core.Detach(parent)
	stopWatching := context.AfterFunc(parent, func() {
		if cause := context.Cause(parent); a.decided.CompareAndSwap(false, true) || errors.Is(cause, core.ErrLost) {
			cancel(cause)
			return
		}
		// parent has ended, so it can no longer tell of a loss.
		for s := range scopeFrom(parent).all {
			for _, h := range s.holds {
				go cancelAtLoss(ctx, cancel, h.guard)
			}
		}
	})
	bounded, stopTimer := ctx, func() {}
	if deadline, ok := parent.Deadline(); ok {
		bounded, stopTimer = context.WithDeadline(ctx, deadline)
	}
	return bounded, func() {
		stopWatching()
		stopTimer()
		cancel(nil)
	}
}

// cancelAtLoss ends ctx if guard loses its lease first.
func cancelAtLoss(ctx context.Context, cancel context.CancelCauseFunc, guard *core.Guard) {
	select {
	case <-guard.Lost():
		cancel(core.ErrLost)
	case <-ctx.Done():
	}
}
