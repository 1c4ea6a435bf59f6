package recipes

import (
	"context"
	"net/http"
	"time"

	"github.com/tierlock/tierlock/core"
)

// ready answers 200 while the stores would serve a request, until running ends.
func ready(running context.Context, locker *core.Locker) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 800*time.Millisecond) // within the prober's time-out
		defer cancel()
		if running.Err() != nil || locker.Ping(ctx) != nil {
			http.Error(w, "not ready", http.StatusServiceUnavailable) // the error may name your servers
		}
	}
}
