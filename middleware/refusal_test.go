package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
)

func TestRefusalFor(t *testing.T) {
	own := &middleware.Refusal{Status: 402, Code: "no_funds"}
	for err, answer := range map[error]string{
		core.ErrBusy:        "409 lock_busy",
		core.ErrTimeout:     "409 lock_timeout",
		core.ErrOverloaded:  "429 too_many_waiters",
		core.ErrUnavailable: "503 backend_unavailable",
		core.ErrClosed:      "503 shutting_down",
		core.ErrInvalidKey:  "400 invalid_key",
		core.ErrMismatch:    "422 idempotency_key_reused",
		core.ErrUpgrade:     "500 misconfigured",
		own:                 "402 no_funds",
		errors.Join(core.ErrTimeout, core.ErrUnavailable): "503 backend_unavailable",
		core.Retryable(core.ErrBusy):                      "409 lock_busy",

		nil: "", context.Canceled: "", context.DeadlineExceeded: "", core.ErrNotHeld: "", errors.New("sold out"): "",
	} {
		describe := func(err error) string {
			r, ok := middleware.RefusalFor(err)
			if !ok {
				return ""
			}
			return fmt.Sprint(r.Status, " ", r.Code)
		}
		want(t, fmt.Sprint(err), describe(err), answer)
		want(t, fmt.Sprint("wrapped ", err), describe(fmt.Errorf("buying: %w", err)), answer)
		for _, unknown := range []error{core.ErrLost, core.ErrOutcomeUnknown} {
			want(t, fmt.Sprint(err, " with ", unknown), describe(errors.Join(err, unknown)), "500 outcome_unknown")
		}
	}
}

func TestAHandlersRefusalIsStoredUnlessNothingHappened(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l := newLocker(t)
		srv := s.serve(t, layers{idempotent(l.Locker)}, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
			err := l.Do(r.Context(), product, func(context.Context) error { return nil }, core.Wait(0))
			if refusal, ok := middleware.RefusalFor(err); ok {
				if r.URL.Query().Has("nothing") {
					middleware.NothingHappened(r.Context())
				}
				refusal.ServeHTTP(w, r)
			}
		}})
		unlock := l.hold(t, product)
		srv.do(buy, "", key).wantRefusal(409, "lock_busy")
		srv.do(buy+"?nothing", "", key+"2").wantRefusal(409, "lock_busy")
		unlock()
		srv.do(buy, "", key).wantReplayed(true).wantRefusal(409, "lock_busy")
		srv.do(buy+"?nothing", "", key+"2").want(200, "")
	})
}
