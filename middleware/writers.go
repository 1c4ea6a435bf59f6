package middleware

import (
	"net/http"
	"time"
)

// findWriter returns the first of w and the writers that it wraps that is a T.
// It looks past tierlock's own.
func findWriter[T any](w http.ResponseWriter) (found T, ok bool) {
	for {
		if own, ok := w.(*recorder); ok {
			w = own.client
			continue
		}
		if found, ok = w.(T); ok {
			return found, true
		}
		wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
		if !ok {
			return found, false
		}
		w = wrapper.Unwrap()
	}
}

// reachesConnection reports whether what is written to w is sure to go to the
// client. Middleware that may answer in its place, as [http.TimeoutHandler] does,
// hides the connection.
func reachesConnection(w http.ResponseWriter) bool {
	_, ok := findWriter[interface{ SetWriteDeadline(time.Time) error }](w)
	return ok
}
