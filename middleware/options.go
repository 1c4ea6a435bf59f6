package middleware

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/tierlock/tierlock/core"
)

// A LockOption configures Lock or Limit. A bad one panics with what to change.
type LockOption interface{ applyLock(*lock) }

// An IdempotentOption configures Idempotent. A bad one panics with what to change.
type IdempotentOption interface{ applyIdempotent(*idempotent) }

// An Option configures Lock, Limit or Idempotent.
type Option interface {
	LockOption
	IdempotentOption
}

type (
	lockOption       func(*lock)
	idempotentOption func(*idempotent)
	option           func(*limits)
)

func (o lockOption) applyLock(m *lock)                   { o(m) }
func (o idempotentOption) applyIdempotent(m *idempotent) { o(m) }
func (o option) applyLock(m *lock)                       { o(&m.limits) }
func (o option) applyIdempotent(m *idempotent)           { o(&m.limits) }

// limits are the settings that Lock and Idempotent share.
type limits struct {
	maxBody, maxResponse, budget int64

	skip      func(*Request) bool
	onRefusal func(http.ResponseWriter, *http.Request, *Refusal)
}

var defaultLimits = limits{maxBody: 10 << 20, maxResponse: 1 << 20, budget: 256 << 20}

// WithKey locks core.Key(name, values...), with a value from each part, in place
// of the default key. Give it several times to lock several keys, all or none.
// One of its parts may be a [JSONEach].
func WithKey(name string, parts ...Part) LockOption {
	needName("WithKey", name)
	if size := len(core.Key(name)) + 2*len(parts); size > core.MaxKeyLen {
		panic(fmt.Sprintf("tierlock: middleware.WithKey(%.32q...) makes keys of %d bytes or more, and the limit is %d; shorten the name", name, size, core.MaxKeyLen))
	}
	t := template{name: name, parts: slices.Clone(parts), list: -1}
	for i, part := range parts {
		if part.needReader("middleware.WithKey"); part.each == nil {
			continue
		}
		if t.list >= 0 {
			panic("tierlock: middleware.WithKey takes one JSONEach at most; for more, use middleware.WithKeys")
		}
		t.list = i
	}
	return lockOption(func(m *lock) { m.sources = append(m.sources, t.keys) })
}

// WithKeys locks the keys that f returns, all or none, besides those of any
// [WithKey]. Make them with [core.Key] or [ResourceKey]. No keys at all, or more
// than [core.MaxKeys], is a 400. An error is treated as by [Func].
func WithKeys(f func(*Request) ([]string, error)) LockOption {
	needFunc("WithKeys", f == nil)
	return lockOption(func(m *lock) { m.sources = append(m.sources, f) })
}

// WithWait sets how long a request waits for its lock before it gets a 409, or
// for its permit before it gets a 429. The default is 5 s; 0 refuses at once.
func WithWait(d time.Duration) LockOption {
	if d < 0 {
		panic(fmt.Sprintf("tierlock: middleware.WithWait(%v): the wait must be 0 or more", d))
	}
	return lockOption(func(m *lock) {
		m.wait, m.waitAt = d, len(m.options)
		m.options = append(m.options, core.Wait(d))
	})
}

// WithMethods sets the methods that take the lock. The default is all but GET,
// HEAD, QUERY, OPTIONS and TRACE, and for Limit it is all.
func WithMethods(methods ...string) LockOption {
	if len(methods) == 0 {
		panic("tierlock: middleware.WithMethods got no methods, so nothing would be locked; name at least one")
	}
	upper := make([]string, len(methods))
	for i, method := range methods {
		if !isToken(method) {
			panic(fmt.Sprintf("tierlock: middleware.WithMethods(%q): pass each method as an argument of its own, such as \"POST\", \"PUT\"", method))
		}
		upper[i] = strings.ToUpper(method)
	}
	return lockOption(func(m *lock) { m.methods = upper })
}

// WithSharedReads makes GET, HEAD and QUERY take a shared lock: reads run
// together, but never while a write does. The lock ends when the connection is
// upgraded, as to a WebSocket. It is not for Limit.
func WithSharedReads() LockOption {
	return lockOption(func(m *lock) { m.sharedReads = true })
}

// WithLocalOnOutage keeps serving while the back end is down, with requests
// taking turns only within each process. Without it they get a 503. The handler
// can tell by [core.Guard.Degraded].
func WithLocalOnOutage() LockOption { return WithLockOptions(core.LocalOnOutage()) }

// WithLockOptions passes options such as [core.HoldFor] to each lock call.
func WithLockOptions(opts ...core.LockOption) LockOption {
	opts = slices.Clone(opts)
	return lockOption(func(m *lock) { m.options = append(m.options, opts...) })
}

// Required makes a missing idempotency key a 400. Otherwise such a request
// just runs.
func Required() IdempotentOption {
	return idempotentOption(func(m *idempotent) { m.required = true })
}

// WithHeader reads the key from another header than Idempotency-Key.
func WithHeader(name string) IdempotentOption {
	name = headerName("WithHeader", name)
	return idempotentOption(func(m *idempotent) { m.header, m.keyPart = name, Part{} })
}

// WithKeyFrom takes the idempotency key from p, such as the event ID in a
// webhook's body, in place of the header. A request without it gets a 400.
func WithKeyFrom(p Part) IdempotentOption {
	p.needSingle("middleware.WithKeyFrom")
	return idempotentOption(func(m *idempotent) { m.keyPart = p })
}

// WithRetention sets how long a key is remembered. The default is 24 h.
func WithRetention(d time.Duration) IdempotentOption {
	if d <= 0 {
		panic(fmt.Sprintf("tierlock: middleware.WithRetention(%v): the retention must be more than 0", d))
	}
	return idempotentOption(func(m *idempotent) { m.options = append(m.options, core.Retention(d)) })
}

// WithAwaitResult lets a duplicate of a running request wait up to d for its
// response. By default it gets a 409 at once.
func WithAwaitResult(d time.Duration) IdempotentOption {
	if d < 0 {
		panic(fmt.Sprintf("tierlock: middleware.WithAwaitResult(%v): the wait must be 0 or more", d))
	}
	return idempotentOption(func(m *idempotent) {
		m.options, m.awaits = append(m.options, core.AwaitResult(d)), d > 0
	})
}

// WithRerun runs the handler again for a retry whose first attempt panicked or
// died, in place of a 500. The handler must then ask [core.IsRerun], and find
// out how far that attempt got.
func WithRerun() IdempotentOption {
	return idempotentOption(func(m *idempotent) { m.options = append(m.options, core.Rerun()) })
}

// WithStoreIf stores an answer only if keep returns true for its status. Any other
// answer frees the key, so that a retry runs the handler again: choose statuses
// after which that is safe. A 307, 308, 401 or 429 always frees the key, and an
// answer whose status is unknown, as after a panic, never does.
func WithStoreIf(keep func(status int) bool) IdempotentOption {
	needFunc("WithStoreIf", keep == nil)
	return idempotentOption(func(m *idempotent) { m.storeIf = keep })
}

// WithFingerprint tells two requests with one key apart by these parts alone, in
// place of the method, path, query and body. With no parts, every request with the
// key is a retry. A request that lacks one of the parts gets a 400.
func WithFingerprint(parts ...Part) IdempotentOption {
	parts = slices.Clone(parts)
	for _, part := range parts {
		part.needReader("middleware.WithFingerprint")
	}
	return idempotentOption(func(m *idempotent) {
		m.fingerprint = func(r *Request) ([]byte, error) { return fingerprintOfParts(r, parts) }
	})
}

// WithSkip passes a request on unprotected if skip returns true.
func WithSkip(skip func(*Request) bool) Option {
	needFunc("WithSkip", skip == nil)
	return option(func(l *limits) { l.skip = skip })
}

// WithRefusalHandler lets h answer refused requests, with Retry-After already
// set. If h writes nothing, as when it only counts or logs, the client gets the
// usual answer.
func WithRefusalHandler(h func(http.ResponseWriter, *http.Request, *Refusal)) Option {
	needFunc("WithRefusalHandler", h == nil)
	return option(func(l *limits) { l.onRefusal = h })
}

// WithMaxBody limits a request body that a key or a fingerprint needs: a larger
// one gets a 413. The default is 10 MiB. Other bodies have no limit.
func WithMaxBody(bytes int64) Option {
	needSize("WithMaxBody", bytes)
	return option(func(l *limits) { l.maxBody = bytes })
}

// WithMaxResponse sets the size of the response buffer. A larger response goes
// straight to the client: Lock holds its lock meanwhile, and Idempotent cannot
// replay it. The default is 1 MiB.
func WithMaxResponse(bytes int64) Option {
	needSize("WithMaxResponse", bytes)
	return option(func(l *limits) { l.maxResponse = bytes })
}

// WithBufferBudget stops this middleware from buffering once the buffers of all
// tierlock middleware in the process hold this much. Bodies and responses then
// stream, and a request whose body is needed gets a 429. Buffers of up to 8 KiB
// don't count. The default is 256 MiB.
func WithBufferBudget(bytes int64) Option {
	needSize("WithBufferBudget", bytes)
	return option(func(l *limits) { l.budget = bytes })
}

func needSize(user string, bytes int64) {
	if bytes <= 0 {
		panic(fmt.Sprintf("tierlock: middleware.%s(%d): the size must be 1 byte or more", user, bytes))
	}
}

const nilOption = "tierlock: an option is nil; leave it out"

// isToken reports whether s can be a method or a header name (RFC 9110).
func isToken(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
	})
}
