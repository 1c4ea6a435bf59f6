package adaptertest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

func unlockFreesTheKeyAndLeavesTheContextAlive(t *testing.T, s stack) {
	l := rig.NewLocker(t)
	locked, once := lock(l.Locker, middleware.WithWait(0)), idempotent(l.Locker)
	for i, ls := range []layers{{locked}, {once, locked}, {locked, once}, {locked, locked}, {lock(l.Locker, middleware.WithKey("shop")), locked}} {
		contexts := make(chan context.Context, 1)
		s.serve(t, ls, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithTimeout(r.Context(), rig.Patience)
			defer cancel()
			rig.Want(t, "Unlock", middleware.Unlock(ctx), nil)
			rig.Want(t, "a second Unlock", middleware.Unlock(ctx), core.ErrNotHeld)
			_, guarded := core.GuardFrom(ctx)
			_, _ = fmt.Fprintf(w, "%q %v %v %v", l.Held(), guarded, ctx.Err(), r.Context().Err())

			l.Hold(t, product, core.Wait(0))() // another caller can have it
			unlock := l.Hold(t, product)
			defer unlock()
			_, err := l.Lock(ctx, product, core.Wait(0))
			rig.Want(t, "the context no longer re-enters", errors.Is(err, core.ErrBusy), true)
			contexts <- r.Context()
		}}).Do(buy, "", fmt.Sprint(key, i)).Want(200, `"" false <nil> <nil>`)
		rig.Want(t, "the context after the handler", (<-contexts).Err(), context.Canceled)
	}
	rig.Want(t, "Unlock without Lock", middleware.Unlock(t.Context()), core.ErrNotHeld)
}
