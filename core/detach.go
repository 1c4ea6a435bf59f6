package core

import "context"

// Detach returns a context for work that must finish even if its caller leaves. It has the
// values of ctx, and ends only with cancel, which must be called when the work is over.
//
// Unlike with [context.WithoutCancel], a Locker can still see that the caller has left, and
// so can tell when a key is working for nobody. See [WithLoadShedding].
func Detach(ctx context.Context) (_ context.Context, cancel context.CancelCauseFunc) {
	d := &detached{caller: ctx}
	d.Context, cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	return d, cancel
}

type detached struct {
	context.Context
	caller context.Context
}

type detachedKey struct{}

func (d *detached) Value(key any) any {
	if key == (detachedKey{}) {
		return d
	}
	return d.Context.Value(key)
}

// detachedFrom returns the innermost result of Detach behind ctx, unless its work is over.
func detachedFrom(ctx context.Context) *detached {
	d, _ := ctx.Value(detachedKey{}).(*detached)
	if hidden := hiddenContext(ctx); d == nil && hidden != nil {
		d, _ = hidden.Value(detachedKey{}).(*detached)
	}
	if d == nil || d.Err() != nil {
		return nil
	}
	return d
}

// forNobody reports whether ctx is that of detached work whose caller has left.
func forNobody(ctx context.Context) bool {
	d := detachedFrom(ctx)
	return d != nil && (d.caller.Err() != nil || forNobody(d.caller))
}
