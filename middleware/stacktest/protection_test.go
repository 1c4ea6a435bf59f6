package stacktest

import (
	"slices"
	"strings"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
)

// maxResponse is small, so that a response can outgrow it cheaply.
const maxResponse = 16 << 10

// An adapter makes tierlock's middleware in a framework's type M.
type adapter[M any] struct {
	lock       func(*core.Locker, ...middleware.LockOption) M
	idempotent func(*core.Locker, middleware.Part, ...middleware.IdempotentOption) M
}

// A layer is one of tierlock's middleware.
type layer string

const (
	lock       layer = "Lock"
	namedLock  layer = "Lock(WithKey)"
	idempotent layer = "Idempotent"
)

// keyName is the name of the key that namedLock takes.
const keyName = "stock"

// A protection lists layers from the outside in. An empty one leaves tierlock out.
type protection []layer

func (p protection) String() string {
	names := make([]string, len(p))
	for i, l := range p {
		names[i] = string(l)
	}
	return strings.Join(names, "+")
}

func (p protection) replays() bool { return slices.Contains(p, idempotent) }

// protections returns those under which the stack must let a request in.
func (st *stack) protections() []protection {
	l := lock
	if st.traits.has(hidesRoute) {
		l = namedLock
	}
	all := []protection{{l}, {idempotent}}
	if st.traits.has(thorough) {
		all = append(all, protection{idempotent, l}, protection{l, idempotent})
	}
	return all
}

// chain returns the middleware for p. Lock does not wait, so a key that was
// left held shows at once.
func (a adapter[M]) chain(l *core.Locker, p protection) []M {
	size, noWait := middleware.WithMaxResponse(maxResponse), middleware.WithWait(0)
	var chain []M
	for _, layer := range p {
		switch layer {
		case lock:
			chain = append(chain, a.lock(l, size, noWait))
		case namedLock:
			chain = append(chain, a.lock(l, size, noWait, middleware.WithKey(keyName)))
		case idempotent:
			chain = append(chain, a.idempotent(l, middleware.Anyone(), size, middleware.Required()))
		}
	}
	return chain
}
