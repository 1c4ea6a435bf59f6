package middleware

import (
	"context"
	"errors"
)

// waitContext returns the context in which to wait for a key. Idempotent hides the
// client's leaving from everything inside it, but a request that is still waiting has
// done nothing, so this context does end then.
//
// Call stayed when the wait is over. If it reports true, the client's leaving will no
// longer end the context. Otherwise the handler must not run.
func (x *exchange) waitContext() (ctx context.Context, stayed func() bool) {
	ctx = x.original.Context()
	var client context.Context
	for s := range scopeFrom(ctx).all {
		// A request that a handler makes to itself is part of work that has begun.
		if s.attempt != nil && s.requestURI == x.RequestURI {
			client = s.attempt.client
		}
	}
	if client == nil {
		return ctx, func() bool { return true }
	}
	ctx, cancel := context.WithCancelCause(ctx)
	leave := func() {
		// A deadline reaches ctx by itself, and with the right error.
		if errors.Is(client.Err(), context.Canceled) {
			cancel(context.Cause(client))
		}
	}
	leave()
	return ctx, context.AfterFunc(client, leave)
}
