package middleware

import (
	"context"
	"sync/atomic"

	"github.com/tierlock/tierlock/core"
)

// A scope is a context through which inner middleware and the handler find the
// tierlock middleware around them.
type scope struct {
	context.Context
	outer *scope
	// requestURI tells this request from one that its handler makes to the same
	// server with the same context.
	requestURI string
	holds      []*hold      // set by Lock and Limit; each is inside the one before it
	limiter    *core.Locker // set by Limit, whose holds are permits
	attempt    *attempt     // set by Idempotent
	sentType   *string      // the client's Content-Type, if a JSON part replaced it

	guessed  bool        // there is a hold for each key that a hidden route could have
	replaced atomic.Bool // an inner Lock has found the route
}

type scopeKey struct{}

func (s *scope) Value(key any) any {
	if key == (scopeKey{}) {
		return s
	}
	return s.Context.Value(key)
}

// enter links s to the scopes around it, and makes it a child of ctx.
func (s *scope) enter(ctx context.Context) *scope {
	s.Context, s.outer = ctx, scopeFrom(ctx)
	return s
}

func scopeFrom(ctx context.Context) *scope {
	if s, ok := ctx.Value(scopeKey{}).(*scope); ok {
		return s
	}
	if behind, ok := ctx.Value(core.ContextKey).(context.Context); ok {
		s, _ := behind.Value(scopeKey{}).(*scope)
		return s
	}
	return nil
}

// all yields s, which may be nil, and the scopes around it, innermost first.
func (s *scope) all(yield func(*scope) bool) {
	for s != nil && yield(s) {
		s = s.outer
	}
}
