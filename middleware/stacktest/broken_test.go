package stacktest

import (
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
)

// Each check must pass for tierlock as it is, and fail once a defect is put around it.
func TestChecksCatchDefects(t *testing.T) {
	first := func(s *site, c testCase) error { return checkFirstAnswer(s, c, []protection{{lock}}) }
	retry := func(s *site, c testCase) error { return checkRetries(s, c, []protection{{idempotent}}) }
	held := func(s *site, c testCase) error {
		s.install(c, protection{lock})
		return checkHeld(s, middleware.ResourceKey(c.stack.resource))
	}
	overlap := func(s *site, c testCase) error {
		s.install(c, protection{lock})
		return checkOverlap(s, middleware.CodeLockBusy)
	}

	for _, test := range []struct {
		name, handler string
		check         func(*site, testCase) error
		defect        defect
		want          string
	}{
		{"changes the status", "plain", first, writesFirst(status(http.StatusOK)), "got 200"},
		{"adds a header", "plain", first, writesFirst(addHeader), "header X-Stray"},
		{"adds a 103", "plain", first, writesFirst(status(http.StatusEarlyHints)), "interim"},
		{"drops a trailer", "trailer", first, dropsTrailer, "trailer X-Checksum"},
		{"eats the request's body", "reads its body", first, eatsBody, "0 bytes"},
		{"forgets the key", "plain", retry, bypasses, "ran again"},
		{"replays another answer", "plain", retry, answersRetry(replayOf(http.StatusOK)), "not the first answer"},
		{"keeps a freed key", "401", retry, answersRetry(replayOf(http.StatusUnauthorized)), "not freed"},
		{"loses an answer that fits", "plain", retry, answersRetry(refuses(http.StatusGone, middleware.CodeResponseNotStored)), "got 410"},
		{"takes no lock", "plain", held, bypasses, "ran while"},
		{"refuses without a log line", "plain", held, refusesAll, "nothing was logged"},
		{"unlocks before the handler", "plain", overlap, unlocksEarly, "at once"},
	} {
		t.Run(test.name, func(t *testing.T) {
			if err := test.check(openSite(t), caseWith(t, test.handler, sound)); err != nil {
				t.Errorf("without the defect: %v", err)
			}
			if err := test.check(openSite(t), caseWith(t, test.handler, test.defect)); err == nil || !strings.Contains(err.Error(), test.want) {
				t.Errorf("with the defect: got %v, want an error with %q", err, test.want)
			}
		})
	}
}

// A defect builds a faulty handler from tierlock's middleware and what it protects.
type defect func(ours httpMiddleware, next http.Handler) http.HandlerFunc

// caseWith returns the named handler on a ServeMux, with d in each of tierlock's middleware.
func caseWith(t *testing.T, name string, d defect) testCase {
	spoil := func(ours httpMiddleware) httpMiddleware {
		return func(next http.Handler) http.Handler { return d(ours, next) }
	}
	f := muxFramework
	f.adapter.lock = func(l *core.Locker, opts ...middleware.LockOption) httpMiddleware {
		return spoil(httpAdapter.lock(l, opts...))
	}
	f.adapter.idempotent = func(l *core.Locker, caller middleware.Part, opts ...middleware.IdempotentOption) httpMiddleware {
		return spoil(httpAdapter.idempotent(l, caller, opts...))
	}
	cases := f.stack(f.between("alone", nil, nil, thorough)).cases
	i := slices.IndexFunc(cases, func(c testCase) bool { return c.name == name })
	if i < 0 {
		t.Fatalf("there is no handler %q", name)
	}
	return cases[i]
}

func sound(ours httpMiddleware, next http.Handler) http.HandlerFunc { return ours(next).ServeHTTP }

func bypasses(_ httpMiddleware, next http.Handler) http.HandlerFunc { return next.ServeHTTP }

func refusesAll(httpMiddleware, http.Handler) http.HandlerFunc {
	return refuses(http.StatusInternalServerError, middleware.CodeMisconfigured)
}

func writesFirst(write http.HandlerFunc) defect {
	return func(ours httpMiddleware, next http.Handler) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			write(w, r)
			ours(next).ServeHTTP(w, r)
		}
	}
}

func dropsTrailer(ours httpMiddleware, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ours(next).ServeHTTP(w, r)
		w.Header().Del("X-Checksum")
	}
}

func eatsBody(ours httpMiddleware, next http.Handler) http.HandlerFunc {
	return ours(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		next.ServeHTTP(w, r)
	})).ServeHTTP
}

func unlocksEarly(ours httpMiddleware, next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ours(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})).ServeHTTP(w, r)
		next.ServeHTTP(w, r)
	}
}

func answersRetry(retry http.HandlerFunc) defect {
	return func(ours httpMiddleware, next http.Handler) http.HandlerFunc {
		var seen atomic.Bool
		return func(w http.ResponseWriter, r *http.Request) {
			if seen.Swap(true) {
				retry(w, r)
			} else {
				ours(next).ServeHTTP(w, r)
			}
		}
	}
}

func addHeader(w http.ResponseWriter, _ *http.Request) { w.Header().Set("X-Stray", "1") }

func replayOf(status int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Idempotent-Replayed", "true")
		w.WriteHeader(status)
	}
}

func refuses(status int, code string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/problem+json")
		w.WriteHeader(status)
		fmt.Fprintf(w, `{"status":%d,"code":%q}`, status, code)
	}
}
