package rig

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"
)

// Before is middleware that calls f and then the rest of the chain.
func Before(f http.HandlerFunc) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			f(w, r)
			next.ServeHTTP(w, r)
		})
	}
}

// Recovery answers a panic with a 500 that has its value.
func Recovery(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			if v := recover(); v != nil {
				w.WriteHeader(http.StatusInternalServerError)
				_, _ = fmt.Fprintf(w, "recovered: %v", v)
			}
		}()
		next.ServeHTTP(w, r)
	})
}

// Deadline is middleware that ends the request's context after d.
func Deadline(d time.Duration) func(http.Handler) http.Handler {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx, cancel := context.WithTimeout(r.Context(), d)
			defer cancel()
			next.ServeHTTP(w, r.WithContext(ctx))
		})
	}
}

// UntilItRuns calls try with ever longer time limits, until the handler has run.
// On a slow machine a limit may pass before the handler starts.
func UntilItRuns(t *testing.T, try func(limit time.Duration) (ran bool)) {
	t.Helper()
	for limit := 10 * time.Millisecond; !try(limit); limit *= 4 {
		if limit > Patience {
			t.Fatal("the handler never ran")
		}
	}
}
