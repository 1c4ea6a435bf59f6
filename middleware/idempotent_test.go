package middleware_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

func TestAKeyIsNewAfterItsRetention(t *testing.T) {
	l, runs := rig.NewLocker(t), new(rig.Counter)
	srv := stacks[0].serve(t, layers{idempotent(l.Locker, middleware.WithRetention(time.Millisecond))}, routes{buyRoute: runs.Serve})
	srv.Do(buy, "", key).Want(200, "run 1")
	time.Sleep(2 * time.Millisecond)
	srv.Do(buy, "", key).Want(200, "run 2")
}

func TestAnOperatorFindsAndForgetsARequest(t *testing.T) {
	for caller, part := range map[string]middleware.Part{"ann": middleware.Header("User"), "": middleware.Anyone()} {
		l, runs := rig.NewLocker(t), new(rig.Counter)
		srv := rig.Serve(t, httplock.Idempotent(l.Locker, part)(http.HandlerFunc(runs.Serve)))
		send := func() rig.Response { return srv.Do(buy, "", "User: ann", `Idempotency-Key: "order 7"`) }
		send().Want(200, "run 1")
		for other, want := range map[string]core.RecordState{caller: core.RecordDone, "bob": core.RecordAbsent} {
			if r, err := l.Inspect(t.Context(), middleware.RecordKey(other, "order 7")); r.State != want || err != nil {
				t.Errorf("for the caller %q, Inspect gave %v, %v, want %v", other, r.State, err, want)
			}
		}
		send().Want(200, "run 1")
		rig.Want(t, "Forget", l.Forget(t.Context(), middleware.RecordKey(caller, "order 7")), nil)
		send().Want(200, "run 2")
	}
}
