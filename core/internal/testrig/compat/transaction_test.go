package main

import (
	"context"
	"database/sql"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/sqllease"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
)

// testTransactions runs transactional calls beside the release, on the tables that it made.
// The program cannot make them, since it must build from the release too.
func testTransactions(t *testing.T, s store, release *process) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	db, err := sql.Open(s.driver, s.source)
	check(err)
	defer db.Close()
	records := sqllease.New(db, map[string]sqllease.Dialect{"pgx": sqllease.PostgreSQL, "mysql": sqllease.MySQL}[s.driver])
	locker, err := core.New(namespace, records, core.WithLease(lease), core.WithStoreTimeout(lease))
	check(err)
	defer locker.Close(context.Background())

	// want makes a transactional call that returns "new", after it has called meanwhile.
	want := func(key string, meanwhile func() error, wanted string, wantedErr error) error {
		result, _, err := locker.Once(t.Context(), key, nil, func(ctx context.Context) ([]byte, error) {
			if _, err := records.Tx(ctx); err != nil || meanwhile == nil {
				return []byte("new"), err
			}
			return []byte("new"), meanwhile()
		}, core.Transactional())
		if string(result) != wanted || !errors.Is(err, wantedErr) {
			return incompatible("Once on "+key, []any{string(result), err}, []any{wanted, wantedErr})
		}
		return nil
	}
	endLeases := func() error {
		_, err := db.Exec("UPDATE tierlock_records SET live_until = 0")
		return err
	}
	ran := OnceReply{Ran: true, Result: "old"}

	check(want("committed", func() error {
		return release.wantOnce(OnceRequest{Key: "committed"}, OnceReply{Error: "busy"})
	}, "new", nil))
	check(release.wantOnce(OnceRequest{Key: "committed"}, OnceReply{Replayed: true, Result: "new"}))

	check(want("rolled back", func() error { return errWork }, "", errWork))
	check(release.wantOnce(OnceRequest{Key: "rolled back", Result: "old"}, ran))
	check(want("rolled back", nil, "old", nil))

	// Neither takes over a claim of the other's whose lease has ended.
	check(want("ours", func() error {
		check(errors.Join(endLeases(), release.wantOnce(OnceRequest{Key: "ours"}, OnceReply{Error: "unknown"})))
		return errWork
	}, "", errWork))
	check(release.whilePaused(
		func() error { return release.wantOnce(OnceRequest{Key: "theirs", Result: "old", Pause: true}, ran) },
		func() error { return errors.Join(endLeases(), want("theirs", nil, "", core.ErrOutcomeUnknown)) }))

	server := httptest.NewServer(httplock.Idempotent(locker, middleware.Header("User"), middleware.WithTransaction())(
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if _, err := records.Tx(r.Context()); err == nil {
				_, _ = io.WriteString(w, "new")
			}
		})))
	defer server.Close()
	order := request{method: http.MethodPost, target: "/orders/"}.with("User", "ann").with("Idempotency-Key", "transactional")
	for _, p := range []*process{{addr: strings.TrimPrefix(server.URL, "http://")}, release} {
		res, err := p.send(order, http.StatusOK)
		if check(err); res.body != "new" {
			t.Errorf("got %q, want the first answer", res.body)
		}
	}
}
