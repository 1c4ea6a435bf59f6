package httplock_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
)

func ExampleLock() {
	locker, err := core.New("shop", core.InProcess()) // or redislease.New(client)
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close(context.Background())

	mux := http.NewServeMux()
	mux.HandleFunc("POST /products/{id}/buy", func(_ http.ResponseWriter, r *http.Request) {
		guard, _ := core.GuardFrom(r.Context())
		fmt.Println("product 42 is ours:", guard.TokenFor("/products/42") > 0)
	})
	router := httplock.Lock(locker)(mux)

	router.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/products/42/buy", nil))
	// Output: product 42 is ours: true
}

func ExampleIdempotent() {
	locker, err := core.New("shop", core.InProcess()) // or redislease.New(client)
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close(context.Background())

	orders := 0
	idempotent := httplock.Idempotent(locker, middleware.Header("X-Api-Key"))
	router := http.NewServeMux()
	router.Handle("POST /orders", idempotent(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		orders++
		fmt.Fprint(w, "order ", orders)
	})))

	for range 2 {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/orders", nil)
		r.Header.Set("X-Api-Key", "ann's secret")
		r.Header.Set("Idempotency-Key", "8e03978e")
		router.ServeHTTP(w, r)
		fmt.Printf("%s, replayed: %q\n", w.Body, w.Header().Get("Idempotent-Replayed"))
	}
	// Output:
	// order 1, replayed: ""
	// order 1, replayed: "true"
}
