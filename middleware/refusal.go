package middleware

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"time"

	"github.com/tierlock/tierlock/core"
)

// The codes of a [Refusal], with their statuses. They will not change.
const (
	CodeInvalidKey            = "invalid_key"             // 400
	CodeMissingIdempotencyKey = "missing_idempotency_key" // 400
	CodeUnreadableBody        = "unreadable_body"         // 400
	CodeLockBusy              = "lock_busy"               // 409
	CodeLockTimeout           = "lock_timeout"            // 409
	CodeRequestInProgress     = "request_in_progress"     // 409
	CodeResponseNotStored     = "response_not_stored"     // 410
	CodeBodyTooLarge          = "body_too_large"          // 413
	CodeIdempotencyKeyReused  = "idempotency_key_reused"  // 422
	CodeTooManyWaiters        = "too_many_waiters"        // 429
	CodeLimitReached          = "limit_reached"           // 429
	CodeOutcomeUnknown        = "outcome_unknown"         // 500
	CodeMisconfigured         = "misconfigured"           // 500
	CodeBackendUnavailable    = "backend_unavailable"     // 503
	CodeShuttingDown          = "shutting_down"           // 503
	CodeRolledBack            = "rolled_back"             // 503
)

var statusOf = map[string]int{
	CodeInvalidKey:            http.StatusBadRequest,
	CodeMissingIdempotencyKey: http.StatusBadRequest,
	CodeUnreadableBody:        http.StatusBadRequest,
	CodeLockBusy:              http.StatusConflict,
	CodeLockTimeout:           http.StatusConflict,
	CodeRequestInProgress:     http.StatusConflict,
	CodeResponseNotStored:     http.StatusGone,
	CodeBodyTooLarge:          http.StatusRequestEntityTooLarge,
	CodeIdempotencyKeyReused:  http.StatusUnprocessableEntity,
	CodeTooManyWaiters:        http.StatusTooManyRequests,
	CodeLimitReached:          http.StatusTooManyRequests,
	CodeOutcomeUnknown:        http.StatusInternalServerError,
	CodeMisconfigured:         http.StatusInternalServerError,
	CodeBackendUnavailable:    http.StatusServiceUnavailable,
	CodeShuttingDown:          http.StatusServiceUnavailable,
	CodeRolledBack:            http.StatusServiceUnavailable,
}

// A Refusal is tierlock's answer to a request whose handler it did not run, or
// whose transaction it did not commit.
// The client gets it as application/problem+json (RFC 9457), unless
// [WithRefusalHandler] answers in another way.
//
// A function given to [Func] or [WithKeys] may return a *Refusal as its error.
// Status then defaults to 400 and Code to [CodeInvalidKey].
type Refusal struct {
	Status int    `json:"status"`
	Code   string `json:"code"`
	// Detail is a sentence for the client.
	Detail string `json:"detail"`
	// OriginalStatus is that of a response which was not stored, if known.
	OriginalStatus int `json:"original_status,omitempty"`
	// RetryAfter is positive if the same request may succeed after that long.
	RetryAfter time.Duration `json:"-"`
	// Err is the cause, if there is one. It is for logs, not for the client.
	Err error `json:"-"`
}

// Error returns the code and the detail, which are both fit for the client.
func (r *Refusal) Error() string { return "tierlock: " + r.Code + ": " + r.Detail }

// Unwrap returns r.Err.
func (r *Refusal) Unwrap() error { return r.Err }

// ServeHTTP sends r as tierlock's middleware does: as application/problem+json,
// with Retry-After if it applies. Unlike any other 429, one of [CodeTooManyWaiters]
// that is sent in this way does not free the idempotency key of req.
func (r *Refusal) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	if req != nil && r.Code == CodeTooManyWaiters {
		for s := range scopeFrom(req.Context()).all {
			if s.attempt != nil {
				s.attempt.refused.Store(true)
			}
		}
	}
	r.setRetryAfter(w.Header())
	writeProblem(w, r)
}

func (r *Refusal) setRetryAfter(h http.Header) {
	if r.RetryAfter > 0 {
		seconds := (r.RetryAfter + time.Second - 1) / time.Second
		h.Set("Retry-After", strconv.FormatInt(int64(seconds), 10))
	}
}

// RefusalFor returns the answer to an error that a handler got from package core
// or batch. It reports false for any other error, such as the handler's own, or a
// context's.
//
// [core.ErrLost] and [core.ErrOutcomeUnknown] are [CodeOutcomeUnknown], whatever
// they are joined with, since the work may have been done. The exception is a loss
// that caused [core.ErrRolledBack]. After any other code, that call did nothing, or
// was [core.Transactional] and is safe to repeat.
//
// RefusalFor never frees the idempotency key, because only the handler knows what
// it did before. If that was nothing, call [NothingHappened] too. Otherwise the
// refusal is stored, and every retry gets it. Send it with [Refusal.ServeHTTP],
// because a 429 that is written in another way does free the key.
func RefusalFor(err error) (*Refusal, bool) {
	if errors.Is(err, core.ErrRolledBack) && !errors.Is(err, core.ErrOutcomeUnknown) {
		return rolledBack(err), true
	}
	if errors.Is(err, core.ErrOutcomeUnknown) || errors.Is(err, core.ErrLost) {
		return outcomeUnknown(err), true
	}
	if _, ok := errors.AsType[*Refusal](err); ok {
		return callbackRefusal(err), true
	}
	switch {
	case errors.Is(err, core.ErrMismatch):
		return onceRefusal(err), true
	case errors.Is(err, core.ErrInvalidKey):
		return refusal(CodeInvalidKey, fmt.Sprintf("The request must name 1 to %d keys, each of 1 to %d bytes.", core.MaxKeys, core.MaxKeyLen), err), true
	}
	for _, known := range [...]error{core.ErrBusy, core.ErrTimeout, core.ErrOverloaded, core.ErrUnavailable, core.ErrClosed, core.ErrUpgrade} {
		if errors.Is(err, known) {
			return lockRefusal(err, nil), true
		}
	}
	return nil, false
}

func refusal(code, detail string, cause error) *Refusal {
	r := &Refusal{Status: statusOf[code], Code: code, Detail: detail, Err: cause}
	switch r.Status {
	case http.StatusConflict, http.StatusTooManyRequests, http.StatusServiceUnavailable:
		estimate, _ := core.RetryAfter(cause)
		// The header has whole seconds, so it takes one to spread those who are refused together.
		r.RetryAfter = max(estimate+rand.N(time.Second), time.Second)
	}
	return r
}

func invalidKey(format string, args ...any) *Refusal {
	return refusal(CodeInvalidKey, fmt.Sprintf(format, args...), nil)
}

func bodyTooLarge(limit int64) *Refusal {
	return refusal(CodeBodyTooLarge, fmt.Sprintf("The request body is over the limit of %d bytes.", limit), nil)
}

func misconfigured(cause error) *Refusal {
	return refusal(CodeMisconfigured, "The server is set up wrongly for this route. Its log says how.", cause)
}

// callbackRefusal answers for an error from the application's own function,
// whose text may be internal.
func callbackRefusal(err error) *Refusal {
	chosen, ok := errors.AsType[*Refusal](err)
	if !ok {
		return refusal(CodeInvalidKey, "No key could be read from the request.", err)
	}
	r := *chosen // it may be shared
	if r.Status == 0 {
		r.Status = http.StatusBadRequest
	}
	if r.Code == "" {
		r.Code = CodeInvalidKey
	}
	return &r
}

// lockerRefusal answers for an error that any call on a Locker may return.
func lockerRefusal(err error) *Refusal {
	switch {
	case errors.Is(err, core.ErrClosed):
		return refusal(CodeShuttingDown, "The server is shutting down.", err)
	case errors.Is(err, core.ErrUnavailable), errors.Is(err, core.ErrLost):
		return refusal(CodeBackendUnavailable, "The server cannot coordinate requests at the moment.", err)
	case errors.Is(err, core.ErrOverloaded):
		return refusal(CodeTooManyWaiters, "Too many requests are waiting.", err)
	default:
		return misconfigured(err)
	}
}

// gaveUp reports whether err ended a wait for another request. A wait for a
// store that never answered is an outage instead.
func gaveUp(err error) bool {
	return (errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled)) &&
		!errors.Is(err, core.ErrUnavailable)
}

// refuse answers a request whose handler has not run, or has been rolled back.
func (x *exchange) refuse(err error) {
	r, ctx := callbackRefusal(err), x.original.Context()
	if r.Code == CodeMisconfigured {
		x.logError("tierlock: refused a request because of how its route is set up", r.Err)
	}
	// A refusal is never the answer to an idempotency key. One given to a
	// request that the handler itself made says nothing about the handler.
	for s := range scopeFrom(ctx).all {
		if s.attempt != nil && s.requestURI == x.original.RequestURI {
			s.attempt.void.Store(true)
		}
	}

	w := &x.response
	w.start()
	r.setRetryAfter(w.Header())
	if x.policy.onRefusal != nil {
		x.policy.onRefusal(w, x.original, r)
	}
	if w.status == 0 && !w.direct {
		writeProblem(w, r)
	}
	_ = w.send() // it fails only if the client has gone
}

func writeProblem(w http.ResponseWriter, r *Refusal) {
	h := w.Header()
	h.Set("Content-Type", "application/problem+json")
	h.Set("X-Content-Type-Options", "nosniff")
	h.Set("Cache-Control", "no-store")
	w.WriteHeader(r.Status)
	_ = json.NewEncoder(w).Encode(struct {
		Type  string `json:"type"`
		Title string `json:"title"`
		*Refusal
	}{"about:blank", http.StatusText(r.Status), r})
}
