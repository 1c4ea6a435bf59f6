package recipes

import (
	"net/http"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
)

// webhook passes an event to handle until that has succeeded, and then never again.
func webhook(locker *core.Locker, checkSignature func(http.Handler) http.Handler, handle http.Handler) http.Handler {
	type event struct {
		ID string `json:"id"`
	}
	once := httplock.Idempotent(locker, middleware.Anyone(),
		middleware.WithKeyFrom(middleware.JSON(func(e event) string { return e.ID })),
		middleware.WithFingerprint(), // a redelivery may have a new timestamp or counter
		middleware.WithStoreIf(func(status int) bool { return status < 300 }),
		middleware.WithRerun(),                   // or a crash would block the event for good
		middleware.WithRetention(7*24*time.Hour), // longer than the sender retries
	)
	return checkSignature(once(handle)) // first, so that a forgery gets no replay and holds no key
}
