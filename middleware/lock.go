package middleware

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core"
)

const defaultWait = 5 * time.Second

var errNoRoute = errors.New("the route is unknown, so there is no default key; " +
	"wrap the ServeMux itself or a handler registered on it, or name the key with middleware.WithKey")

// A lock is the policy of Lock, or of Limit.
type lock struct {
	*Policy
	limit       int                                // of Limit
	sources     []func(*Request) ([]string, error) // none means the default key
	methods     []string                           // none means the unsafe ones
	sharedReads bool
	options     []core.LockOption
	wait        time.Duration
	waitAt      int         // the index of the option that sets wait
	rewritten   atomic.Bool // later middleware has been seen to change a route
}

func newLock(l *core.Locker, opts []LockOption) *lock {
	m := &lock{Policy: newPolicy(l), options: []core.LockOption{core.Wait(defaultWait)}, wait: defaultWait}
	for _, opt := range opts {
		if opt == nil {
			panic(nilOption)
		}
		opt.applyLock(m)
	}
	return m
}

// NewLock returns the policy behind each adapter's Lock. It panics on a bad set-up.
func NewLock(l *core.Locker, opts ...LockOption) *Policy {
	m := newLock(l, opts)
	if err := l.Check(m.appendOptions(nil, http.MethodGet)...); err != nil {
		panic(fmt.Sprintf("tierlock: change the options of Lock, or the back end: %v", err))
	}
	m.covers, m.protect = m.locks, m.serve
	return m.Policy
}

func (m *lock) locks(method string) bool {
	if m.methods == nil {
		return unsafeMethod(method) || m.shares(method)
	}
	return slices.Contains(m.methods, method) || m.shares(method)
}

func (m *lock) shares(method string) bool {
	return m.sharedReads && (method == http.MethodGet || method == http.MethodHead || method == methodQuery)
}

func (m *lock) appendOptions(opts []core.LockOption, method string) []core.LockOption {
	opts = append(opts, m.options...)
	if m.shares(method) {
		opts = append(opts, core.Shared())
	}
	return opts
}

func (m *lock) serve(x *exchange) error {
	if x.route.Err != nil {
		return misconfigured(x.route.Err)
	}
	var room [2]string
	keys := room[:0]
	for _, source := range m.sources {
		more, err := source(&x.Request)
		if x.route.NotFound && errors.Is(err, errNoParam) {
			return m.serveHidden(x) // most likely a 404, which must not become a 500
		}
		if err != nil {
			return err
		}
		keys = append(keys, more...)
	}
	if m.sources == nil {
		switch {
		case x.route.NotFound, x.route.Rest != "":
			return m.serveHidden(x)
		case x.route.Pattern == "":
			return misconfigured(errNoRoute)
		}
		key := x.route.resourceKey()
		if key == "" {
			x.warnOnce("tierlock: this route has no parameter, so it runs unlocked unless it has its own Lock with middleware.WithKey; middleware.WithSkip silences this")
			x.replaceGuesses()
			x.pass()
			return nil
		}
		keys = append(keys, key)
	}
	x.replaceGuesses()
	_, err := m.serveLocked(x, keys)
	return err
}

// serveLocked runs the handler with the keys held. It returns the status of the
// answer, or 0 if that is left to outer middleware.
func (m *lock) serveLocked(x *exchange, keys []string) (status int, err error) {
	// Reading first keeps a slow upload out of the lock, and lets an HTTP/1
	// server notice a client that leaves the queue. A read error is the
	// handler's to find.
	x.body.fill(readAhead)
	unwritten, err := m.run(x, keys)
	switch {
	case err != nil && m.limit > 0:
		return 0, limitRefusal(err, keys)
	case err != nil:
		return 0, lockRefusal(err, keys)
	}
	_ = x.response.send() // it fails only if the client has gone
	return cmp.Or(x.response.status, unwritten), nil
}

// run locks and runs the handler, and unlocks even if it panics.
func (m *lock) run(x *exchange, keys []string) (unwritten int, err error) {
	defer x.scope.endHoldsAfterCommit()
	ctx, stayed := x.waitContext()
	if ctx, err = m.acquire(ctx, x, keys); !stayed() && err == nil {
		err = context.Canceled
	}
	if err != nil {
		return 0, err
	}
	x.scope.guardCommit()
	if m.shares(x.Method) && x.Header.Get("Upgrade") != "" {
		x.response.untilHijack = &x.scope // an open WebSocket would keep every write out
	}
	return x.run(ctx, false), nil
}

// acquire adds the keys to the holds of x.scope, and returns the handler's context.
func (m *lock) acquire(ctx context.Context, x *exchange, keys []string) (_ context.Context, err error) {
	var room [6]core.LockOption
	opts := m.appendOptions(append(room[:0], core.Named(x.route.Pattern)), x.Method)
	ctx = x.scope.enter(ctx)

	defer x.pauseTimeouts().resume()
	var guard *core.Guard
	switch {
	case x.scope.guessed, m.limit > 0:
		return m.acquireEach(&x.scope, keys, opts)
	case len(keys) == 1:
		guard, err = m.locker.Lock(ctx, keys[0], opts...)
	default:
		guard, err = m.locker.LockAll(ctx, slices.Clone(keys), opts...) // the copy keeps keys off the heap
	}
	if err != nil {
		return nil, err
	}
	x.hold.guard, x.hold.parent = guard, ctx
	x.scope.holds = append(x.holdRoom[:0], &x.hold)
	return &x.hold, nil
}

// acquireEach takes guesses or permits one by one, from the last. Of guesses that is the
// longest: the short ones are common to many resources, so a request must not hold them
// while it waits for its own.
func (m *lock) acquireEach(s *scope, keys []string, opts []core.LockOption) (context.Context, error) {
	ctx, began := context.Context(s), time.Now()
	for _, key := range slices.Backward(keys) {
		// The keys share one wait. Rounding leaves the store time to answer.
		left := max(m.wait-time.Since(began).Truncate(100*time.Millisecond), 0)
		opts[1+m.waitAt] = core.Wait(left) // the name comes before m.options
		guard, err := m.take(ctx, key, opts)
		if err != nil {
			return nil, err
		}
		h := &hold{guard: guard, parent: ctx, key: key}
		s.holds, ctx = append(s.holds, h), h
	}
	return ctx, nil
}

func (m *lock) take(ctx context.Context, key string, opts []core.LockOption) (*core.Guard, error) {
	if m.limit > 0 {
		return m.locker.Acquire(ctx, key, m.limit, opts...)
	}
	return m.locker.Lock(ctx, key, opts...)
}

func lockRefusal(err error, keys []string) *Refusal {
	switch {
	case errors.Is(err, core.ErrInvalidKey):
		return refusal(CodeInvalidKey, keyProblem(keys), err)
	case errors.Is(err, core.ErrBusy):
		return refusal(CodeLockBusy, "Another request is using this resource.", err)
	case gaveUp(err):
		return refusal(CodeLockTimeout, "The wait for other requests that use this resource ran out.", err)
	default:
		return lockerRefusal(err)
	}
}

func keyProblem(keys []string) string {
	for _, key := range keys {
		if key == "" || len(key) > core.MaxKeyLen {
			return fmt.Sprintf("The request names a key of %d bytes, and a key has 1 to %d.", len(key), core.MaxKeyLen)
		}
	}
	return fmt.Sprintf("The request names %d keys, and must name 1 to %d.", len(keys), core.MaxKeys)
}
