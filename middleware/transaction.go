package middleware

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/tierlock/tierlock/core"
)

// WithTransaction stores the response in the same transaction as the handler's work, as
// [core.Transactional] does for a result. The handler gets the transaction from the
// records' back end, as with sqllease's Backend.Tx, and must have no effect outside it
// that cannot be repeated.
//
// A status below 400 that is stored commits, and only then does the client hear. A 4xx
// rolls back, and is stored. Anything else rolls back and frees the key, as does the
// death of the process. A response that cannot be kept, because it is too large, flushed
// or hijacked, is a logged 500. A request without a key has its transaction too.
//
// A Lock on either side holds its keys until the commit is over.
func WithTransaction() IdempotentOption {
	return idempotentOption(func(m *idempotent) {
		m.options, m.transactional = append(m.options, core.Transactional()), true
	})
}

// A Presetter is an [Adapter] for a framework in which a handler may leave its error
// for outer middleware to answer.
type Presetter interface {
	// Preset is called after [Adapter.Next] has returned 0. If the handler left an
	// error, it sets the status that the client gets unless outer middleware chooses
	// another, and reports true.
	Preset(status int) bool
}

var (
	errNotKept = errors.New("the response cannot be stored, so its transaction was rolled back: under middleware.WithTransaction " +
		"the handler must write its own answer, within middleware.WithMaxResponse and WithBufferBudget, and neither flush nor hijack")
	errOuterPlain = errors.New("an Idempotent further out has this request's key and no transaction; " +
		"give that one middleware.WithTransaction, or leave the route out of it with middleware.WithSkip")
	errRerouted = errors.New("the request was routed afresh inside Idempotent, so its answer could reach the client before the commit; " +
		"put middleware.WithTransaction on the route alone")
	errUnlockEarly = errors.New("tierlock: under middleware.WithTransaction a lock is held until the commit is over; " +
		"remove Unlock, and do what needs no lock after the commit, as from an outbox")
	errTimedOut = fmt.Errorf("%w: %w", core.ErrRolledBack, context.DeadlineExceeded)
)

// keylessRetention is how long the record of a request without a key is kept. It only
// has to tell whether a commit took effect.
const keylessRetention = time.Minute

// A transaction is what an attempt under [WithTransaction] has besides.
type transaction struct {
	keyless bool
	status  int             // of the handler's response, or 0
	ctx     context.Context // of the attempt's function
	cancel  context.CancelCauseFunc

	mu   sync.Mutex
	over bool
	kept []*scope // of each Lock further in that has returned, and left its keys to end
}

// transactionAround returns the transaction of the innermost attempt that has one, or nil.
func transactionAround(s *scope) *transaction {
	for s := range s.all {
		if s.attempt != nil && s.attempt.tx != nil {
			return s.attempt.tx
		}
	}
	return nil
}

// serveKeyless gives a request without a key a transaction, under a key that nobody knows.
func (m *idempotent) serveKeyless(x *exchange) error {
	for s := range scopeFrom(x.Context()).all {
		if s.attempt != nil && s.attempt.tx != nil && s.attempt.locker == m.locker && s.requestURI == x.RequestURI {
			x.pass()
			return nil
		}
	}
	if x.route.Err != nil {
		return misconfigured(x.route.Err)
	}
	return m.once(x, &attempt{locker: m.locker, recordKey: "http:keyless:" + rand.Text(), unrouted: x.route.NotFound}, nil)
}

// begin returns the context of the attempt, which end must end.
func (t *transaction) begin(ctx context.Context) context.Context {
	ctx, t.cancel = context.WithCancelCause(ctx)
	return ctx
}

// guardCommit makes the loss of a hold of s stop the commit of a transaction around s.
func (s *scope) guardCommit() {
	if t := transactionAround(s); t != nil {
		for _, h := range s.holds {
			core.CommitUnder(t.ctx, h.guard)
		}
	}
}

// endHoldsAfterCommit leaves the holds of s for a transaction around s to end. There may
// be none, or it may be over, as behind time-out middleware that has answered already.
func (s *scope) endHoldsAfterCommit() {
	if t := transactionAround(s); t == nil || !t.keep(s) {
		s.endHolds()
	}
}

func (t *transaction) keep(s *scope) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.over {
		t.kept = append(t.kept, s)
	}
	return !t.over
}

// end frees the keys that were kept. It may be called twice.
func (t *transaction) end() {
	t.mu.Lock()
	kept := t.kept
	t.over, t.kept = true, nil
	t.mu.Unlock()
	for _, s := range kept {
		s.endHolds()
	}
	t.cancel(nil)
}

// decide returns an error if the response is not to be stored, which rolls back. That
// is errVoid if the client may have the response all the same.
func (t *transaction) decide(x *exchange, response storedResponse, void bool) error {
	switch t.status = response.status; {
	case x.response.spoiled:
		return errNotKept
	case !response.kept && response.status < http.StatusBadRequest:
		if p, ok := x.adapter.(Presetter); ok && response.status == 0 && p.Preset(http.StatusInternalServerError) {
			return errVoid
		}
		if deadlinePassed(x.original.Context()) {
			return errTimedOut
		}
		return errNotKept
	case void, !response.kept, response.status >= http.StatusInternalServerError:
		return errVoid
	case response.status >= http.StatusBadRequest:
		core.RollbackOnly(t.ctx)
	}
	return nil
}

// answer frees the keys, and then sends the response or returns a refusal. err is from Once.
func (t *transaction) answer(x *exchange, err error) error {
	t.end()
	x.response.withhold = nil
	if r := t.refusal(err); r != nil {
		x.response.reset()
		return r
	}
	_ = x.response.send() // it fails only if the client has gone
	return nil
}

// refusal returns nil if the handler's response stands.
func (t *transaction) refusal(err error) *Refusal {
	// If the database had failed the transaction, a 500 most likely reports just that.
	gaveUp := t.status == 0 || t.status == http.StatusInternalServerError
	switch {
	case err == nil:
		return nil
	case errors.Is(err, core.ErrOutcomeUnknown): // the Locker has logged why
		return outcomeUnknown(err)
	case errors.Is(err, core.ErrLost):
		return lockerRefusal(err)
	case errors.Is(err, errNotKept), errors.Is(err, errors.ErrUnsupported):
		return misconfigured(err)
	case errors.Is(err, errVoid) && (!gaveUp || !errors.Is(err, core.ErrRolledBack)):
		return nil
	case errors.Is(err, core.ErrUnavailable) && !errors.Is(err, core.ErrRolledBack):
		if t.keyless {
			return outcomeUnknown(err) // a retry could not find out
		}
		return lockerRefusal(err)
	}
	return rolledBack(err)
}

func rolledBack(cause error) *Refusal {
	return refusal(CodeRolledBack, "The request could not be completed, and nothing was changed.", cause)
}

func outcomeUnknown(cause error) *Refusal {
	return refusal(CodeOutcomeUnknown, "The work for this request began, and it is not known whether it took effect.", cause)
}
