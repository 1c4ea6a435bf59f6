package main

import (
	"context"
	"database/sql"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
	"github.com/tierlock/tierlock/core/internal/testrig/testsql"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// start runs a copy of the program until the test ends, and returns its address.
func start(t *testing.T, c config) string {
	c.listen = testserver.Addr(t)
	ended := make(chan error, 1)
	go func() { ended <- run(t.Context(), c) }()
	t.Cleanup(func() { must(t, <-ended) })
	testserver.Await(t, "the shop", testserver.Listening(c.listen))
	return c.listen
}

type purchase struct{ buyer, key, product, units string }

// buy repeats p for as long as the shop says to, and describes the last answer.
func buy(t *testing.T, addr string, p purchase) string {
	for {
		request, _ := http.NewRequestWithContext(t.Context(), http.MethodPost,
			"http://"+addr+"/products/"+p.product+"/buy", strings.NewReader("units="+p.units))
		request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		request.Header.Set(buyerHeader, p.buyer)
		request.Header.Set("Idempotency-Key", p.key)
		request.Close = true
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return err.Error()
		}
		body, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if response.Header.Get("Retry-After") == "" {
			return strings.TrimSpace(fmt.Sprint(response.StatusCode, " ", strings.TrimSpace(string(body)), " ", response.Header.Get("Idempotent-Replayed")))
		}
	}
}

// awaitBooks waits until the stock, the orders by state and the outbox are as described.
func awaitBooks(t *testing.T, db *sql.DB, want string) {
	t.Helper()
	testserver.Await(t, want, func(ctx context.Context) error {
		var got string
		err := db.QueryRowContext(ctx, `SELECT concat_ws(', ', (SELECT stock FROM products) || ' in stock',
			(SELECT string_agg(n || ' ' || state, ', ' ORDER BY state) FROM (SELECT state, count(*) n FROM orders GROUP BY state) o),
			(SELECT count(*) FROM outbox) || ' to send')`).Scan(&got)
		if err == nil && got != want {
			err = fmt.Errorf("got %s", got)
		}
		return err
	})
}

func TestCheckout(t *testing.T) {
	t.Parallel()
	server := testsql.Servers()["PostgreSQL"](t).Endpoint
	db, err := sql.Open(server.Driver, server.DSN())
	must(t, err)
	defer db.Close()
	exec := func(t *testing.T, text string) {
		_, err := db.Exec(text)
		must(t, err)
	}
	afresh := func(name string, test func(*testing.T)) {
		exec(t, `DROP SCHEMA public CASCADE; CREATE SCHEMA public`)
		t.Run(name, test)
	}

	afresh("what a retry gets", func(t *testing.T) {
		far, network := server, faultproxy.Start(t, server.Addr)
		far.Addr = network.Addr()
		addr := start(t, config{postgres: far.DSN()})
		want := func(p purchase, answers ...string) {
			t.Helper()
			for _, answer := range answers {
				if got := buy(t, addr, p); !strings.HasPrefix(got, answer) || strings.HasSuffix(got, "true") != strings.HasSuffix(answer, "true") {
					t.Errorf("%v: got %s, want %s", p, got, answer)
				}
			}
		}
		want(purchase{"ann", "1", "42", "2"}, `201 {"order":1}`, `201 {"order":1} true`)
		want(purchase{"ann", "1", "42", "3"}, "422")
		want(purchase{"bob", "1", "42", "99"}, "409 not enough in stock", "409 not enough in stock true")
		want(purchase{"bob", "2", "7", "1"}, "404 no such product")
		for _, p := range []purchase{{"bob", "3", "42", "-1"}, {"bob", "4", "42", "9999999999"}, {"bob", "5", "x", "1"}, {"\xff", "6", "42", "1"}, {"bob", "", "42", "1"}} {
			want(p, "400")
		}

		lost := network.LoseReply("commit\x00")
		want(purchase{"cy", "1", "42", "1"}, `201 {"order":2}`, `201 {"order":2} true`)
		<-lost

		// The last of the three writes fails once, and takes the others with it.
		exec(t, `ALTER TABLE outbox ADD CHECK (order_id <> 3)`)
		want(purchase{"di", "1", "42", "1"}, `201 {"order":4}`)
		awaitBooks(t, db, "96 in stock, 3 paid, 0 to send")
	})

	afresh("two copies sell the stock once", func(t *testing.T) {
		c := config{postgres: server.DSN(), redis: testredis.Start(t, testredis.Config{}).Addr}
		var buyers sync.WaitGroup
		for _, addr := range []string{start(t, c), start(t, c)} {
			for i := range 30 {
				buyers.Go(func() { buy(t, addr, purchase{fmt.Sprint("buyer ", i), "1", "42", "5"}) })
			}
		}
		buyers.Wait()
		awaitBooks(t, db, "0 in stock, 20 paid, 0 to send")
		var distinct int
		if must(t, db.QueryRow(`SELECT count(DISTINCT buyer) FROM orders`).Scan(&distinct)); distinct != 20 {
			t.Errorf("%d buyers have the 20 orders", distinct)
		}
	})

	afresh("a charge is sent again with its key", func(t *testing.T) {
		statuses, charges := make(chan int, 3), make(chan [2]string, 3)
		provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			charges <- [2]string{r.Header.Get("Idempotency-Key"), string(body)}
			w.WriteHeader(<-statuses)
		}))
		defer provider.Close()
		addr := start(t, config{postgres: server.DSN(), provider: provider.URL})

		statuses <- http.StatusBadGateway
		buy(t, addr, purchase{"ann", "1", "42", "2"})
		first := <-charges
		awaitBooks(t, db, "98 in stock, 1 pending, 1 to send")
		statuses <- http.StatusOK
		exec(t, `UPDATE outbox SET due = now()`)
		second := <-charges
		statuses <- http.StatusPaymentRequired
		buy(t, addr, purchase{"bob", "1", "42", "5"})
		if other := <-charges; first != second || first[1] != `{"order":1,"cents":3998}` || other[0] == first[0] {
			t.Errorf("the provider got %q, %q and %q", first, second, other)
		}
		awaitBooks(t, db, "98 in stock, 1 declined, 1 paid, 0 to send")
	})
}
