// Package shared has what the adapters for Echo v4 and v5 have in common. It
// imports neither version.
package shared

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"
)

// TimedOut reports whether the handler's error may be due to the deadline of r.
// Time-out middleware further out chooses the answer to such an error, so it must
// not be rendered early.
func TimedOut(r *http.Request, err error) bool {
	deadline, bounded := r.Context().Deadline()
	return bounded && (errors.Is(err, context.DeadlineExceeded) || !time.Now().Before(deadline))
}

// RequestAfter returns the request for outer middleware, which had outer. The
// chain was given inner, and has left last.
func RequestAfter(outer, inner, last *http.Request) *http.Request {
	if last == inner {
		return outer
	}
	// Keep what inner middleware added, but not the guard's end.
	return last.WithContext(context.WithoutCancel(last.Context()))
}

// Unescape undoes the percent-encoding of a path parameter, if it is valid.
func Unescape(value string) string {
	if decoded, err := url.PathUnescape(value); err == nil {
		return decoded
	}
	return value
}

// A MutedWriter is a header, and drops everything else.
type MutedWriter http.Header

// Header returns w itself.
func (w MutedWriter) Header() http.Header { return http.Header(w) }

// WriteHeader does nothing.
func (MutedWriter) WriteHeader(int) {}

// Write drops p.
func (MutedWriter) Write(p []byte) (int, error) { return len(p), nil }

// Flush does nothing.
func (MutedWriter) Flush() {}
