package core

import "context"

// Detach is [context.WithoutCancel] for work that must finish even if its caller
// leaves. The end of ctx ends no wait and no section, but a Locker still sees it, and
// so can tell when a key's queue has grown too long for its callers.
func Detach(ctx context.Context) context.Context {
	return context.WithValue(context.WithoutCancel(ctx), callerKey{}, callerOf(ctx))
}

type callerKey struct{}

// callerOf returns the context that ends when the caller behind ctx has gone.
func callerOf(ctx context.Context) context.Context {
	if caller, ok := ctx.Value(callerKey{}).(context.Context); ok {
		return caller
	}
	if hidden := hiddenContext(ctx); hidden != nil {
		if caller, ok := hidden.Value(callerKey{}).(context.Context); ok {
			return caller
		}
	}
	return ctx
}
