package main

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

func newLocalLocker(t *testing.T) *core.Locker {
	locker, err := core.New("shop", core.InProcess())
	must(t, err)
	t.Cleanup(func() { must(t, locker.Close(context.Background())) })
	return locker
}

func expectReply(t *testing.T, addr string, p purchase, want reply) {
	t.Helper()
	if got, err := post(t.Context(), http.DefaultClient, addr, p, 0); got != want || err != nil {
		t.Errorf("%+v got %+v and %v, want %+v", p, got, err, want)
	}
}

func TestWhatARetryGets(t *testing.T) {
	t.Parallel()
	d := startDatabase(t)
	d.offer(1, offer{units: 3, perBuyer: 2})
	network := faultproxy.Start(t, d.addr)
	db, err := connect(t.Context(), urlOf(network.Addr()))
	must(t, err)
	defer db.Close()
	server := httptest.NewServer(newShop(newLocalLocker(t), db))
	defer server.Close()
	addr := server.Listener.Addr().String()
	twice := func(p purchase, status int, code string, stored bool) {
		t.Helper()
		expectReply(t, addr, p, reply{code, status, false})
		expectReply(t, addr, p, reply{code, status, stored})
	}

	twice(purchase{1, "ann", "none", 0}, http.StatusBadRequest, "bad_request", false)
	twice(purchase{1, "ann", "negative", -1}, http.StatusBadRequest, "bad_request", false)
	twice(purchase{1, strings.Repeat("x", 65), "long", 1}, http.StatusUnprocessableEntity, "order_rejected", false)
	twice(purchase{2, "ann", "missing", 1}, http.StatusNotFound, "no_such_product", true)

	// The connection breaks before the commit, so the key is free.
	network.LoseReply("before-commit")
	expectReply(t, addr, purchase{1, "ann", "before-commit", 2}, reply{"try_again", http.StatusServiceUnavailable, false})
	twice(purchase{1, "ann", "before-commit", 2}, http.StatusCreated, "sold", true)

	// It breaks after the commit, so the key is not.
	network.LoseReply("commit\x00")
	twice(purchase{1, "bob", "unheard", 1}, http.StatusInternalServerError, "outcome_unknown", true)

	twice(purchase{1, "ann", "more", 1}, http.StatusForbidden, "over_limit", true)
	twice(purchase{1, "cy", "late", 1}, http.StatusConflict, "sold_out", true)
	if b := d.books(); len(b.orders) != 2 || b.left[1] != 0 {
		t.Errorf("the books have %+v", b)
	}
}

func TestTheProgramRuns(t *testing.T) {
	t.Parallel()
	d, store, addr := startDatabase(t), testredis.Start(t, testredis.Config{}), testserver.Addr(t)
	d.offer(42, offer{units: 1000, perBuyer: 2})
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error, 1)
	go func() { ended <- run(ctx, addr, store.Addr, urlOf(d.addr)) }()
	testserver.Await(t, "the shop", testserver.Listening(addr))
	expectReply(t, addr, purchase{42, "ann", "1", 2}, reply{"sold", http.StatusCreated, false})
	stop()
	must(t, <-ended)

	d.exec(`DROP TABLE orders`)
	for url, want := range map[string]string{urlOf(d.addr): "the tables of schema.sql", "postgres://" + d.addr + "x": "-postgres: "} {
		if err := run(t.Context(), addr, store.Addr, url); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v", url, err)
		}
	}
}
