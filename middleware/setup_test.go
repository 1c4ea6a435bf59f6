package middleware_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

// plain is a back end with exclusive locks only.
type plain struct{ core.Backend }

func (p plain) Open(s core.Settings) (core.Session, error) {
	session, err := p.Backend.Open(s)
	return struct{ core.Session }{session}, err
}

func TestBadSetUpPanicsWithWhatToChange(t *testing.T) {
	l, limited := rig.NewLocker(t).Locker, rig.NewLockerOn(t, plain{core.InProcess()}).Locker
	for advice, setUp := range map[string]func(){
		"core.New":                    func() { lock(nil) },
		"leave it out":                func() { lock(l, nil) },
		"HoldFor(-1s)":                func() { lock(l, middleware.WithLockOptions(core.HoldFor(-time.Second))) },
		"no shared locks":             func() { lock(limited, middleware.WithSharedReads()) },
		"no semaphores":               func() { limit(limited, 1) },
		"must be from 1 to 10000":     func() { limit(l, 0) },
		"the limit is 10001":          func() { limit(l, core.MaxPermits+1) },
		"WithSharedReads is for Lock": func() { limit(l, 1, middleware.WithSharedReads()) },
		"Shared is for locks":         func() { limit(l, 1, middleware.WithLockOptions(core.Shared())) },
		"core.WithRecords":            func() { idempotent(limited) },
		"Retention(1ns)":              func() { idempotent(l, middleware.WithRetention(1)) },
		"middleware.Value":            func() { idempotentFor(l, middleware.Part{}) },
		"in place of JSONEach":        func() { idempotentFor(l, skus) },
		"only for the caller":         func() { middleware.WithKey("k", middleware.Anyone()) },
		"WithKeys":                    func() { middleware.WithKey("k", skus, skus) },
		"empty name":                  func() { middleware.WithKey("") },
		"shorten the name":            func() { middleware.WithKey(strings.Repeat("k", 1025)) },
		"0 or more":                   func() { middleware.WithWait(-1) },
		"at least one":                func() { middleware.WithMethods() },
		"an argument of its own":      func() { middleware.WithMethods("POST, PUT") },
		"the name of a header":        func() { middleware.WithHeader("Key:") },
		"1 byte or more":              func() { middleware.WithMaxBody(0) },
		"nil function":                func() { middleware.Func(nil) },
		"the value is stored under":   func() { middleware.Value(nil) },
		"pass http.DefaultServeMux":   func() { httplock.Lock(l)(nil) },
		"retention must be more than": func() { middleware.WithRetention(0) },
	} {
		t.Run(advice, func(t *testing.T) {
			defer func() {
				if message := fmt.Sprint(recover()); !strings.Contains(message, advice) {
					t.Errorf("the panic was %q", message)
				}
			}()
			setUp()
		})
	}
}
