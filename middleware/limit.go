package middleware

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"

	"github.com/tierlock/tierlock/core"
)

// unroutedKey is Limit's key for all the requests that match no route, and may still be
// served. No route can be spelled so.
const unroutedKey = "(no route)"

var errLimitRewritten = errors.New("later middleware rewrites the path, so Limit cannot tell the route; " +
	"put Limit after that middleware, or name the key with middleware.WithKey")

// NewLimit returns the policy behind each adapter's Limit. It panics on a bad set-up.
//
// It is Lock's policy with a permit in place of the lock, and with other defaults: it
// applies to every method, and its key is the route.
func NewLimit(l *core.Locker, n int, opts ...LockOption) *Policy {
	m := newLock(l, opts)
	if m.sharedReads {
		panic("tierlock: middleware.WithSharedReads is for Lock; to leave reads out of a Limit, use middleware.WithMethods")
	}
	if err := l.CheckLimit(n, m.options...); err != nil {
		panic(fmt.Sprintf("tierlock: change the arguments of Limit, or the back end: %v", err))
	}
	m.limit, m.protect = n, m.serveLimited
	m.covers = func(method string) bool { return m.methods == nil || slices.Contains(m.methods, method) }
	return m.Policy
}

func (m *lock) serveLimited(x *exchange) error {
	keys, err := m.limitKeys(x)
	if err != nil {
		return err
	}
	// Every process takes the permits of several keys in one order, so none can deadlock.
	slices.Sort(keys)
	if keys = slices.Compact(keys); len(keys) == 0 || len(keys) > core.MaxKeys {
		return invalidKey("%s", keyProblem(keys))
	}
	for i := range keys {
		// With one semaphore for both, requests that are through an outer Limit would
		// keep each other, and themselves, out of this one.
		for x.hasPermit(m.locker, keys[i]) {
			keys[i] += " (inner)"
		}
	}
	x.scope.limiter = m.locker
	_, err = m.serveLocked(x, keys)
	return err
}

func (m *lock) limitKeys(x *exchange) (keys []string, err error) {
	route := &x.route
	if route.Err != nil {
		return nil, misconfigured(route.Err)
	}
	unrouted := route.NotFound && m.sources == nil
	for _, source := range m.sources {
		more, err := source(&x.Request)
		if unrouted = route.NotFound && errors.Is(err, errNoParam); unrouted {
			break // most likely a 404, which must not become a 500
		}
		if err != nil {
			return nil, err
		}
		keys = append(keys, more...)
	}
	switch {
	case unrouted && route.MayRewrite:
		return nil, misconfigured(errLimitRewritten)
	case unrouted:
		return []string{unroutedKey}, nil
	case m.sources != nil:
		return keys, nil
	case route.Pattern == "":
		return nil, misconfigured(errNoRoute)
	}
	return []string{route.limitKey()}, nil
}

// limitKey returns the pattern as it was registered, after any prefix that was stripped.
func (r Route) limitKey() string {
	if prefix := path.Clean(cmp.Or(r.Prefix, "/")); prefix != "/" {
		return foldCase(prefix) + r.Pattern
	}
	return r.Pattern
}

// hasPermit reports whether a Limit further out has given this request a permit of key.
func (x *exchange) hasPermit(l *core.Locker, key string) bool {
	for s := range scopeFrom(x.original.Context()).all {
		if s.limiter == l && s.requestURI == x.RequestURI && slices.ContainsFunc(s.holds, func(h *hold) bool { return h.key == key }) {
			return true
		}
	}
	return false
}

func limitRefusal(err error, keys []string) *Refusal {
	if errors.Is(err, core.ErrBusy) || errors.Is(err, core.ErrOverloaded) || gaveUp(err) {
		return refusal(CodeLimitReached, "Too many requests of this kind are running.", err)
	}
	return lockRefusal(err, keys)
}
