package middleware

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"github.com/tierlock/tierlock/core"
)

// errVoid frees the key of an attempt in which nothing happened.
var errVoid = core.Retryable(errors.New("tierlock: nothing happened"))

type idempotent struct {
	*Policy
	caller   Part
	header   string
	keyPart  Part // if set, in place of header
	required bool
	awaits   bool
	options  []core.OnceOption

	fingerprint func(*Request) ([]byte, error)
	storeIf     func(status int) bool // nil stores all that the defaults do
}

// An attempt is one request's try at running under an idempotency key.
type attempt struct {
	locker    *core.Locker
	key       string // as the client gave it
	recordKey string

	// decided is set by whichever comes first: the start of the handler, or
	// the client's leaving.
	decided atomic.Bool
	void    atomic.Bool // nothing happened
}

// NewIdempotent returns the policy behind each adapter's Idempotent. It panics
// on a bad set-up.
func NewIdempotent(l *core.Locker, caller Part, opts ...IdempotentOption) *Policy {
	m := &idempotent{Policy: newPolicy(l), caller: caller, header: "Idempotency-Key", fingerprint: fingerprint}
	if !caller.anyone {
		caller.needSingle("the caller argument of Idempotent")
	}
	for _, opt := range opts {
		if opt == nil {
			panic(nilOption)
		}
		opt.applyIdempotent(m)
	}
	if err := l.CheckOnce(m.options...); err != nil {
		panic(fmt.Sprintf("tierlock: change the options of Idempotent, or the back end: %v", err))
	}
	m.covers, m.protect = unsafeMethod, m.serve
	return m.Policy
}

// IdempotencyKey returns the key that the handler runs under, without quotes.
// It is unique only together with the caller. Pass the request's context, or
// Gin's c.
func IdempotencyKey(ctx context.Context) (key string, ok bool) {
	for s := range scopeFrom(ctx).all {
		if s.attempt != nil {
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

func (m *idempotent) serve(x *exchange) error {
	key, err := m.key(&x.Request)
	if err != nil {
		return err
	}
	if key == "" {
		x.pass()
		return nil
	}
	var caller string
	if !m.caller.anyone {
		if caller, err = m.caller.value(&x.Request); err != nil {
			return err
		}
	}
	a := &attempt{locker: m.locker, key: key, recordKey: recordKey(caller, key)}
	for s := range scopeFrom(x.Context()).all {
		// With Idempotent both in Use and on the route, the outer one has the key.
		if outer := s.attempt; outer != nil && outer.locker == a.locker && outer.recordKey == a.recordKey {
			x.pass()
			return nil
		}
	}
	fingerprint, err := m.fingerprint(&x.Request)
	if err != nil {
		return err
	}
	return m.once(x, a, fingerprint)
}

func (m *idempotent) once(x *exchange, a *attempt, fingerprint []byte) error {
	ctx, stop := a.detach(x.original.Context())
	defer stop()
	x.scope.attempt = a

	var wait pause
	if m.awaits {
		wait = x.pauseTimeouts()
	}
	ran := false
	opts := append([]core.OnceOption{core.OnceNamed(x.route.Pattern)}, m.options...)
	record, _, err := m.locker.Once(x.scope.enter(ctx), a.recordKey, fingerprint, func(ctx context.Context) ([]byte, error) {
		if !a.decided.CompareAndSwap(false, true) {
			return nil, core.Retryable(context.Canceled)
		}
		ran = true
		wait.resume()
		response := x.response.stored(x.run(ctx, true))
		if a.void.Load() || m.frees(response.status) {
			return nil, errVoid
		}
		return response.encode(), nil
	}, opts...)
	if ran {
		_ = x.response.send() // it fails only if the client has gone
		return nil
	}
	wait.resume()
	if err != nil {
		return onceRefusal(err)
	}
	return m.replay(x, record)
}

// frees reports whether an answer with this status leaves its key free for a
// fresh run. An unknown status, which is 0, never does.
func (m *idempotent) frees(status int) bool {
	switch status {
	case 0:
		return false
	case http.StatusTemporaryRedirect, http.StatusPermanentRedirect, http.StatusUnauthorized, http.StatusTooManyRequests:
		return true // each tells the client to send the same request again
	}
	return m.storeIf != nil && !m.storeIf(status)
}

// detach returns a context that outlives the client once the handler has begun,
// since work cut short would be the key's answer for good. The deadline of
// parent still ends it, and so does the loss of a lock around it.
func (a *attempt) detach(parent context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(context.WithoutCancel(parent))
	stopWatching := context.AfterFunc(parent, func() {
		if cause := context.Cause(parent); a.decided.CompareAndSwap(false, true) || errors.Is(cause, core.ErrLost) {
			cancel(cause)
			return
		}
		// parent has ended, so it can no longer tell of a loss.
		watch := func(guard *core.Guard) {
			select {
			case <-guard.Lost():
				cancel(core.ErrLost)
			case <-ctx.Done():
			}
		}
		for s := range scopeFrom(parent).all {
			if s.hold != nil {
				go watch(s.hold.guard)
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

func (m *idempotent) replay(x *exchange, record []byte) error {
	response, err := decodeStored(record)
	if err != nil {
		m.locker.Logger().ErrorContext(x.Context(), "tierlock: refused a retry because its stored response cannot be read",
			"route", x.route.Pattern, "error", err)
		return onceRefusal(fmt.Errorf("%w: %w", core.ErrOutcomeUnknown, err))
	}
	if !response.kept {
		r := refusal(CodeResponseNotStored, "The request with this idempotency key was carried out, but its response was not stored.", nil)
		if r.OriginalStatus = response.status; response.status != 0 {
			r.Detail += fmt.Sprintf(" Its status was %d.", response.status)
		}
		return r
	}
	response.replay(x.response.client)
	return nil
}

func onceRefusal(err error) *Refusal {
	switch {
	case errors.Is(err, core.ErrMismatch):
		return refusal(CodeIdempotencyKeyReused, "This idempotency key was used for a different request.", err)
	case errors.Is(err, core.ErrOutcomeUnknown):
		return refusal(CodeOutcomeUnknown, "A request with this idempotency key began, and it is not known whether it took effect.", err)
	case errors.Is(err, core.ErrBusy), gaveUp(err):
		return refusal(CodeRequestInProgress, "A request with this idempotency key is still running.", err)
	default:
		return lockerRefusal(err)
	}
}
