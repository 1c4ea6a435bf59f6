package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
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
		rig.Want(t, fmt.Sprint(err), describe(err), answer)
		rig.Want(t, fmt.Sprint("wrapped ", err), describe(fmt.Errorf("buying: %w", err)), answer)
		for _, unknown := range []error{core.ErrLost, core.ErrOutcomeUnknown} {
			rig.Want(t, fmt.Sprint(err, " with ", unknown), describe(errors.Join(err, unknown)), "500 outcome_unknown")
		}
	}
}

func TestRefusalForARollback(t *testing.T) {
	for with, code := range map[error]string{
		nil: middleware.CodeRolledBack, core.ErrLost: middleware.CodeRolledBack, core.ErrOutcomeUnknown: middleware.CodeOutcomeUnknown,
	} {
		r, _ := middleware.RefusalFor(errors.Join(core.ErrRolledBack, with))
		rig.Want(t, fmt.Sprint("with ", with), r.Code, code)
	}
}
