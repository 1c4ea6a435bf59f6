package stacktest

import (
	"context"
	"fmt"
	"testing"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
)

// TestHeldKey needs only the plain handler, since it must not run.
func TestHeldKey(t *testing.T) {
	eachStack(t, func(t *testing.T, st stack) {
		run := func(name string, p protection, check func(*site) error) {
			t.Run(p.String()+" "+name, func(t *testing.T) {
				s := openSite(t)
				s.install(st.cases[0], p)
				if err := check(s); err != nil {
					t.Error(err)
				}
			})
		}
		heldElsewhere := func(key string) func(*site) error {
			return func(s *site) error { return checkHeld(s, key) }
		}
		resource := heldElsewhere(middleware.ResourceKey(st.resource))
		run("held elsewhere", protection{lock}, resource)
		run("held elsewhere", protection{idempotent, lock}, resource)
		run("held elsewhere", protection{namedLock}, heldElsewhere(core.Key(keyName)))
		run("held by a request", protection{namedLock}, func(s *site) error { return checkOverlap(s, middleware.CodeLockBusy) })
		run("held by a request", protection{idempotent}, func(s *site) error { return checkOverlap(s, middleware.CodeRequestInProgress) })
	})
}

// checkHeld sends the installed request while key is held, and again once it is free.
func checkHeld(s *site, key string) error {
	guard, err := s.locker.Lock(context.Background(), key)
	if err != nil {
		return err
	}
	got := s.send()
	if err := guard.Unlock(); err != nil {
		return err
	}
	if s.runs.Load() > 0 {
		return fmt.Errorf("the handler ran while %s was held, and the answer was %v", key, got)
	}
	if got.refusal().Code != middleware.CodeLockBusy {
		return checkMisconfigured(s, got)
	}
	if got = s.send(); s.runs.Load() != 1 {
		return fmt.Errorf("the handler did not run once %s was free, and the answer was %v", key, got)
	}
	return nil
}

// checkOverlap sends the installed request again while its handler is running.
// The second request must be refused with code.
func checkOverlap(s *site, code string) error {
	overlapping := make(chan answer, 1)
	sendAgain := func() { overlapping <- s.send() }
	s.onEnter.Store(&sendAgain)
	first := s.send()
	if s.runs.Load() == 0 {
		return checkMisconfigured(s, first)
	}
	second := <-overlapping
	if s.runs.Load() > 1 {
		return fmt.Errorf("two handlers ran at once, and the second answered %v", second)
	}
	if second.refusal().Code != code {
		return fmt.Errorf("the second request got %v, want %s", second, code)
	}
	return nil
}

// checkMisconfigured accepts only the logged 500.
func checkMisconfigured(s *site, got answer) error {
	if got.refusal().Code != middleware.CodeMisconfigured {
		return fmt.Errorf("got %v, want a 409 or the logged 500", got)
	}
	if s.logged.lines.Load() == 0 {
		return fmt.Errorf("nothing was logged for %v", got)
	}
	return nil
}
