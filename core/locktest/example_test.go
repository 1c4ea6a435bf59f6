package locktest_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/locktest"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
)

// A shop is the code under test. Its card processor is a fake, and so is the place for a fault.
type shop struct {
	stock  int
	charge func()
}

func (s *shop) routes(locker *core.Locker) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /products/{id}/buy", func(w http.ResponseWriter, r *http.Request) {
		stock := s.stock
		s.charge()
		if r.Context().Err() != nil { // another process may have sold since
			http.Error(w, context.Cause(r.Context()).Error(), http.StatusInternalServerError)
			return
		}
		s.stock = stock - 1
		w.WriteHeader(http.StatusCreated)
	})
	return httplock.Idempotent(locker, middleware.Anyone())(httplock.Lock(locker, middleware.WithWait(0))(mux))
}

func buy(h http.Handler) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/products/42/buy", nil)
	r.Header.Set("Idempotency-Key", "order-1")
	h.ServeHTTP(w, r)
	return w
}

func ExampleStore_Hold() {
	store := locktest.NewStore()
	defer store.Close()
	s := &shop{stock: 10, charge: func() {}}
	handler := s.routes(store.NewLocker())

	release := store.Hold(middleware.ResourceKey("/products/42"))
	fmt.Println(buy(handler).Code, s.stock)
	release()
	fmt.Println(buy(handler).Code, s.stock)
	// Output:
	// 409 10
	// 201 9
}

func ExampleStore_LoseLease() {
	store := locktest.NewStore()
	defer store.Close()
	s := &shop{stock: 10, charge: func() { store.LoseLease(middleware.ResourceKey("/products/42")) }}

	w := buy(s.routes(store.NewLocker()))
	fmt.Println(w.Code, s.stock, w.Body)
	// Output: 500 10 tierlock: lease lost
}

func ExampleStore_Down() {
	store := locktest.NewStore()
	defer store.Close()
	s := &shop{stock: 10, charge: func() {}}
	handler := s.routes(store.NewLocker())

	store.Down()
	fmt.Println(buy(handler).Code, s.stock)
	store.Up()
	fmt.Println(buy(handler).Code, s.stock)
	// Output:
	// 503 10
	// 201 9
}

func ExampleStore_Kill() {
	store := locktest.NewStore()
	defer store.Close()
	first, second := store.NewLocker(), store.NewLocker()
	charges := 0
	s := &shop{stock: 10, charge: func() { charges++; store.Kill(first) }}

	buy(s.routes(first)) // its client hears nothing, and tries again
	var refusal middleware.Refusal
	if err := json.NewDecoder(buy(s.routes(second)).Body).Decode(&refusal); err != nil {
		panic(err)
	}
	fmt.Println(refusal.Code, charges)
	// Output: outcome_unknown 1
}
