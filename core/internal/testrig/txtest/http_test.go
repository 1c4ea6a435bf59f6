package txtest

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
	"github.com/tierlock/tierlock/middleware"
)

func httpCases(a adapter, locks lockStore) (cases []shopCase) {
	for _, c := range siteCases {
		cases = append(cases, shopCase{c.name, func(t *testing.T, s *shop) {
			c.run(t, &site{s.process(locks.open()), a})
		}})
	}
	return cases
}

// bothSides has a Lock inside Idempotent, and one outside.
func bothSides(l layer) map[string][]layer {
	return map[string][]layer{"inside": {transactional(), l}, "outside": {l, transactional()}}
}

var siteCases = []struct {
	name string
	run  func(*testing.T, *site)
}{
	{"a success commits and is replayed", func(t *testing.T, s *site) {
		for _, code := range []int{http.StatusCreated, http.StatusSeeOther} {
			key := fmt.Sprint(code)
			s.post(key, status(code)).want(code, false)
			s.wantOrders(key, 1)
			replay := s.post(key, status(http.StatusOK))
			replay.want(code, true)
			want(t, "body", replay.body, "handled")
			s.wantOrders(key, 1)
		}
		s.post("silent", func(context.Context, *sql.Tx, http.ResponseWriter) error { return nil }).want(http.StatusOK, false)
		s.wantOrders("silent", 1)
	}},
	{"a 4xx rolls back and is replayed", func(_ *testing.T, s *site) {
		s.post("k", status(http.StatusPaymentRequired)).want(http.StatusPaymentRequired, false)
		s.post("k", created).want(http.StatusPaymentRequired, true)
		s.wantOrders("k", 0)
	}},
	{"any other answer rolls back and frees the key", func(_ *testing.T, s *site) {
		for _, code := range []int{307, 308, 401, 429, 500, 502} {
			s.post("k", status(code)).want(code, false)
		}
		s.post("k", after(fail)).want(http.StatusInternalServerError, false)
		s.post("k", func(context.Context, *sql.Tx, http.ResponseWriter) error { panic("boom") }).want(0, false)
		s.post("k", after(func(ctx context.Context, _ *sql.Tx) error {
			middleware.NothingHappened(ctx)
			return nil
		})).want(http.StatusCreated, false)
		onlyOK := middleware.WithStoreIf(func(status int) bool { return status == http.StatusOK })
		s.post("k", status(http.StatusAccepted), transactional(onlyOK)).want(http.StatusAccepted, false)
		s.wantFreshRun("k")
	}},
	{"a deadlock is a 503", func(_ *testing.T, s *site) {
		s.post("k", after(s.deadlock)).wantRefusal(http.StatusServiceUnavailable, middleware.CodeRolledBack)
		s.wantFreshRun("k")
	}},
	{"a handler that ends the transaction is a logged 500", func(_ *testing.T, s *site) {
		for key, end := range map[string]func(*sql.Tx) error{"commit": (*sql.Tx).Commit, "rollback": (*sql.Tx).Rollback} {
			s.post(key, func(ctx context.Context, tx *sql.Tx, w http.ResponseWriter) error {
				defer func() { _ = end(tx) }()
				return created(ctx, tx, w)
			}).wantRefusal(http.StatusInternalServerError, middleware.CodeOutcomeUnknown)
			s.post(key, created).wantRefusal(http.StatusInternalServerError, middleware.CodeOutcomeUnknown)
		}
		s.wantLogged("remove any Commit and Rollback")
	}},
	{"a response that cannot be kept is a logged 500", func(_ *testing.T, s *site) {
		for _, spoil := range []func(http.ResponseWriter){
			func(w http.ResponseWriter) { _, _ = io.WriteString(w, strings.Repeat("x", 1<<20)) },
			func(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() },
			func(w http.ResponseWriter) { _, _, _ = http.NewResponseController(w).Hijack() },
		} {
			for _, layers := range bothSides(lock()) {
				s.post("k", func(ctx context.Context, tx *sql.Tx, w http.ResponseWriter) error {
					_ = created(ctx, tx, w)
					spoil(w)
					return nil
				}, layers...).wantRefusal(http.StatusInternalServerError, middleware.CodeMisconfigured)
			}
		}
		s.wantLogged("neither flush nor hijack")
		s.wantFreshRun("k")
	}},
	{"the key is held and the client hears nothing until the commit", func(t *testing.T, s *site) {
		for key, layers := range bothSides(lock()) {
			blocker, err := s.db.Begin()
			must(t, err)
			defer func() { _ = blocker.Rollback() }()
			done := background(func() response {
				return s.post(key, after(func(ctx context.Context, _ *sql.Tx) error {
					if err := middleware.Unlock(ctx); err == nil || !strings.Contains(err.Error(), "until the commit") {
						t.Errorf("Unlock: got %v, want it refused", err)
					}
					return s.exec(blocker, "SELECT 1 FROM RECORDS FOR UPDATE")
				}), layers...)
			})
			s.awaitBlockedWrite()
			_, err = s.TryLock(t.Context(), "/products/1")
			wantError(t, err, core.ErrBusy)
			want(t, "answers", len(done), 0)
			must(t, blocker.Rollback())
			receive(t, done).want(http.StatusCreated, false)
			guard, err := s.TryLock(t.Context(), "/products/1")
			must(t, err)
			must(t, guard.Unlock())
		}
	}},
	{"a lock that is lost is a 503", func(_ *testing.T, s *site) {
		for key := range bothSides(lock()) {
			// The lock must last until the handler has begun, however slow the machine is.
			var first response
			var begun atomic.Bool
			for hold := 50 * time.Millisecond; !begun.Load() && hold < testserver.Patience; hold *= 2 {
				first = s.post(key, after(func(ctx context.Context, _ *sql.Tx) error {
					begun.Store(true)
					guard, _ := core.GuardFrom(ctx)
					<-guard.Lost()
					return nil
				}), bothSides(lock(middleware.WithLockOptions(core.HoldFor(hold))))[key]...)
			}
			first.wantRefusal(http.StatusServiceUnavailable, middleware.CodeBackendUnavailable)
			s.wantOrders(key, 0)
			s.settled(key).want(http.StatusCreated, false)
		}
	}},
	{"a lock that is lost while the result is written is a 503", func(t *testing.T, s *site) {
		blocker, err := s.db.Begin()
		must(t, err)
		defer func() { _ = blocker.Rollback() }()
		// The locks are in memory, where closing their Locker loses them at once.
		other, err := core.New("locks", core.InProcess(), core.WithLogger(slog.New(slog.DiscardHandler)))
		must(t, err)
		inner := lock()
		inner.locker = other
		done := background(func() response {
			return s.post("k", after(func(context.Context, *sql.Tx) error {
				return s.exec(blocker, "SELECT 1 FROM RECORDS FOR UPDATE")
			}), transactional(), inner)
		})
		s.awaitBlockedWrite()
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		wantError(t, other.Close(ended), context.Canceled)
		must(t, blocker.Rollback())
		receive(t, done).wantRefusal(http.StatusServiceUnavailable, middleware.CodeBackendUnavailable)
		s.wantFreshRun("k")
	}},
	{"a refusal by Lock frees the key", func(t *testing.T, s *site) {
		guard, err := s.Lock(t.Context(), "/products/1")
		must(t, err)
		s.post("k", created, transactional(), lock(middleware.WithWait(0))).wantRefusal(http.StatusConflict, middleware.CodeLockBusy)
		must(t, guard.Unlock())
		s.wantFreshRun("k")
	}},
	{"a client that hangs up costs no commit", func(t *testing.T, s *site) {
		ctx, hangUp := context.WithCancel(t.Context())
		gone := make(chan struct{})
		route := s.route(after(func(context.Context, *sql.Tx) error {
			hangUp()
			<-gone
			return nil
		}))
		post(ctx, t, s.serve(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			context.AfterFunc(r.Context(), func() { close(gone) })
			route.ServeHTTP(w, r)
		})), "k").want(0, false)
		s.settled("k").want(http.StatusCreated, true)
		s.wantOrders("k", 1)
	}},
	{"a time-out further out commits nothing", func(t *testing.T, s *site) {
		g, ended := newGate(t), make(chan struct{})
		route := s.route(after(g.pass))
		server := s.serve(http.TimeoutHandler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			defer close(ended)
			route.ServeHTTP(w, r)
		}), 200*time.Millisecond, "late"))
		post(t.Context(), t, server, "k").want(http.StatusServiceUnavailable, false)
		g.open()
		receive(t, ended)
		s.settled("k").want(http.StatusCreated, false)
		s.wantOrders("k", 1)
	}},
	{"a request without a key has a transaction too", func(_ *testing.T, s *site) {
		s.post("", created).want(http.StatusCreated, false)
		s.post("", created, transactional(), transactional()).want(http.StatusCreated, false)
		s.post("", status(http.StatusPaymentRequired)).want(http.StatusPaymentRequired, false)
		s.wantOrders("", 2)
	}},
	{"the outer of two Idempotents has the transaction", func(_ *testing.T, s *site) {
		s.post("k", created, plain(), transactional()).wantRefusal(http.StatusInternalServerError, middleware.CodeMisconfigured)
		s.wantLogged("give that one middleware.WithTransaction")
		s.post("k", created, transactional(), lock(), plain(), transactional()).want(http.StatusCreated, false)
		s.wantOrders("k", 1)
	}},
	{"a commit whose reply is lost is answered truly", func(t *testing.T, s *site) {
		far, proxy := s.proxied()
		var lost <-chan struct{}
		(&site{far.process(nil), s.adapter}).post("k", after(func(context.Context, *sql.Tx) error {
			lost = proxy.LoseReply(s.commitText())
			return nil
		})).want(http.StatusCreated, false)
		receive(t, lost)
		s.wantOrders("k", 1)
	}},
	{"500 buyers share a pool of 4", func(t *testing.T, s *site) {
		if !*everything && (!s.postgres() || s.adapter.name != "Gin" && s.adapter.name != "Echo4") {
			t.Skip("it is run once for each store of locks")
		}
		const buyers = 500
		s.pool.SetMaxOpenConns(4)
		s.post("before", created).want(http.StatusCreated, false)
		guard, err := s.Lock(t.Context(), "/products/1")
		must(t, err)
		route := s.route(after(s.statement(sell)), transactional(), lock(middleware.WithWait(10*time.Minute)))
		statuses := make(chan int, buyers)
		for i := range buyers {
			go func() {
				w := httptest.NewRecorder()
				route.ServeHTTP(w, request(t.Context(), "", fmt.Sprint(i)))
				statuses <- w.Code
			}()
		}
		eventually(t, "all to wait, with no connection", func() bool { return s.Snapshot().Waiters == buyers && s.pool.Stats().InUse == 0 })
		s.post("another route", created, transactional()).want(http.StatusCreated, false)
		time.Sleep(600 * time.Millisecond) // a queue that has stood so long is shed, if commits look like callers who left
		must(t, guard.Unlock())
		s.post("and meanwhile", created, transactional()).want(http.StatusCreated, false)
		got := map[int]int{}
		for range buyers {
			got[receive(t, statuses)]++
		}
		want(t, "statuses", fmt.Sprint(got), fmt.Sprint(map[int]int{http.StatusCreated: buyers}))
		want(t, "sold", s.count("SELECT sold FROM STOCK WHERE id = 1"), buyers)
	}},
}

// settled posts once the key's attempt is over.
func (s *site) settled(key string) response {
	return s.post(key, created, transactional(middleware.WithAwaitResult(testserver.Patience)))
}

// awaitBlockedWrite returns when the write of a result is waiting for a row lock.
func (s *shop) awaitBlockedWrite() {
	blocked := "SELECT COUNT(*) FROM information_schema.processlist WHERE info LIKE 'UPDATE `RECORDS%'"
	if s.postgres() {
		blocked = `SELECT COUNT(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock' AND query LIKE 'INSERT INTO "RECORDS%'`
	}
	eventually(s.t, "the result to be written", func() bool { return s.count(blocked) > 0 })
}
