package backendtest

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tierlock/tierlock/core"
)

// On a clock that never stalls, a complete back end skips nothing.
func TestEveryCaseRuns(t *testing.T) {
	for _, c := range allCases {
		if v := judge(t, c, flaw{}.backend); v.Failed() || v.skipped {
			t.Errorf("%s: %q", c.name, v.messages)
		}
	}
}

func TestAbilitiesAreOptional(t *testing.T) {
	bare := func() core.Backend {
		store := core.InProcess()
		return backendFunc(func(settings core.Settings) (core.Session, error) {
			s, err := store.Open(settings)
			return struct{ core.Session }{s}, err
		})
	}
	for _, c := range allCases {
		optional := slices.ContainsFunc(slices.Concat(abilityCases, recordCases, permitCases, inspectCases, lockerPermitCases), func(o testCase) bool {
			return o.name == c.name && c.name != "LockerPermitsApartFromLocks" // which checks the refusal
		})
		if v := judge(t, c, bare); v.Failed() || v.skipped != optional {
			t.Errorf("%s: skipped is %t, want %t; failures: %q", c.name, v.skipped, optional, v.messages)
		}
	}
}

// A sound store passes or is skipped, however much of a short lease its answers take.
func TestSlownessFailsNoCase(t *testing.T) {
	for _, delay := range []time.Duration{400 * time.Millisecond, 700 * time.Millisecond, 1500 * time.Millisecond} {
		slow := flaw{session: afterAcquire(func(*core.AcquireResult) { time.Sleep(delay) })}
		for _, c := range allCases {
			if !c.awaitsExpiry {
				continue
			}
			if v := judge(t, c, slow.backend); v.Failed() {
				t.Errorf("%s, with answers %v late: %q", c.name, delay, v.messages)
			}
		}
	}
}

func TestBrokenBackendsFail(t *testing.T) {
	for _, f := range flaws {
		if len(f.caughtBy) == 0 {
			t.Errorf("no case is tried on a store that %s", f.name)
		}
		for _, name := range f.caughtBy {
			if !slices.ContainsFunc(allCases, func(c testCase) bool { return c.name == name }) {
				t.Errorf("there is no case %s to catch a store that %s", name, f.name)
			}
		}
	}
	for _, c := range allCases {
		tried := false
		for _, f := range flaws {
			if !slices.Contains(f.caughtBy, c.name) {
				continue
			}
			tried = true
			if v := judge(t, c, f.backend); v.Failed() {
				t.Logf("%s, on a store that %s: %s", c.name, f.name, v.messages[0])
			} else {
				t.Errorf("%s passes a store that %s", c.name, f.name)
			}
		}
		if !tried {
			t.Errorf("nothing shows that %s can fail", c.name)
		}
	}
}

type backendFunc func(core.Settings) (core.Session, error)

func (f backendFunc) Open(settings core.Settings) (core.Session, error) { return f(settings) }

// judge runs one case on a fake clock, and keeps its failures from t.
func judge(t *testing.T, c testCase, newStore func() core.Backend) *verdict {
	v := &verdict{}
	synctest.Test(t, func(t *testing.T) {
		v.TB = t
		store := newStore()
		var wg sync.WaitGroup
		wg.Go(func() { c.run(newEnv(v, func(time.Duration) core.Backend { return store }, time.Second, time.Minute)) })
		wg.Wait()
	})
	return v
}

// A verdict is a [testing.TB] that only records how a case ends.
type verdict struct {
	testing.TB

	mu       sync.Mutex
	messages []string
	skipped  bool
}

func (v *verdict) Error(args ...any) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.messages = append(v.messages, fmt.Sprint(args...))
}

func (v *verdict) Failed() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	return len(v.messages) > 0
}

func (v *verdict) Errorf(format string, args ...any) { v.Error(fmt.Sprintf(format, args...)) }
func (v *verdict) Fatalf(format string, args ...any) { v.Fatal(fmt.Sprintf(format, args...)) }
func (v *verdict) Fatal(args ...any)                 { v.Error(args...); runtime.Goexit() }
func (v *verdict) Skipf(string, ...any)              { v.Skip() }
func (v *verdict) Skip(...any)                       { v.skipped = true; runtime.Goexit() }
