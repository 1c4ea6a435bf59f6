package middleware

import (
	"context"
	"errors"
	"fmt"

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

	transactional bool

	fingerprint func(*Request) ([]byte, error)
	storeIf     func(status int) bool // nil stores all that the defaults do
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

func (m *idempotent) serve(x *exchange) error {
	key, err := m.key(&x.Request)
	if err != nil {
		return err
	}
	if key == "" && m.transactional {
		return m.serveKeyless(x)
	}
	if key == "" {
		x.pass()
		return nil
	}
	if x.route.Err != nil {
		return misconfigured(x.route.Err)
	}
	var caller string
	if !m.caller.anyone {
		if caller, err = m.caller.value(&x.Request); err != nil {
			return err
		}
	}
	a := &attempt{locker: m.locker, key: key, recordKey: RecordKey(caller, key), unrouted: x.route.NotFound}
	for s := range scopeFrom(x.Context()).all {
		// With Idempotent both in Use and on the route, the outer one has the key.
		if outer := s.attempt; outer != nil && outer.locker == a.locker && outer.recordKey == a.recordKey {
			sameRequest := s.requestURI == x.RequestURI
			switch {
			case sameRequest && m.transactional && outer.tx == nil:
				return misconfigured(errOuterPlain)
			case sameRequest && outer.tx != nil && outer.unrouted && !x.route.NotFound:
				return misconfigured(errRerouted)
			}
			if sameRequest && m.storeIf != nil {
				outer.inner.Store(m)
			}
			outer.serveInside(x, sameRequest)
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
	opts := append([]core.OnceOption{core.OnceNamed(x.route.Pattern)}, m.options...)
	if m.transactional {
		a.tx = &transaction{keyless: a.key == ""}
		ctx = a.tx.begin(ctx)
		defer a.tx.end()
		if a.tx.keyless {
			opts = append(opts, core.Retention(keylessRetention))
		}
	}

	var wait pause
	if m.awaits {
		wait = x.pauseTimeouts()
	}
	ran := false
	record, _, err := m.locker.Once(x.scope.enter(ctx), a.recordKey, fingerprint, func(ctx context.Context) ([]byte, error) {
		if !a.decided.CompareAndSwap(false, true) {
			return nil, core.Retryable(context.Canceled)
		}
		ran = true
		wait.resume()
		if a.tx != nil {
			a.tx.ctx, x.response.withhold = ctx, a.tx.cancel
		}
		response := x.capture(ctx)
		inner := a.rerouted.Load()
		if inner != nil && (response.status == 0 || !inner.kept) {
			response = *inner
		}
		void := a.void.Load() || a.frees(m, response.status) || a.unrouted && inner == nil && unserved(response.status)
		if a.tx != nil {
			if err := a.tx.decide(x, response, void); err != nil {
				return nil, err
			}
		} else if void {
			return nil, errVoid
		}
		return response.encode(), nil
	}, opts...)
	if ran && a.tx != nil {
		return a.tx.answer(x, err)
	}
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

func (m *idempotent) replay(x *exchange, record []byte) error {
	response, err := decodeStored(record)
	if err != nil {
		x.logError("tierlock: refused a retry because its stored response cannot be read", err)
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
