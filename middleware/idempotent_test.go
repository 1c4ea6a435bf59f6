package middleware_test

import (
	"testing"
	"time"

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
