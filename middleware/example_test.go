package middleware_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
)

func ExampleResourceKey() {
	fmt.Println(middleware.ResourceKey("/Products/042"))
	// Output: /products/42
}

func ExampleRefusalFor() {
	locker, err := core.New("shop", core.InProcess())
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close(context.Background())
	held, err := locker.Lock(context.Background(), "stock:hat")
	if err != nil {
		log.Fatal(err)
	}
	defer held.Unlock()

	restock := func(w http.ResponseWriter, r *http.Request) {
		err := locker.Do(r.Context(), "stock:hat", func(context.Context) error { return nil }, core.Wait(0))
		if refusal, ok := middleware.RefusalFor(err); ok {
			if refusal.Code != middleware.CodeOutcomeUnknown {
				middleware.NothingHappened(r.Context()) // so that a retry runs afresh
			}
			refusal.ServeHTTP(w, r)
		}
	}
	w := httptest.NewRecorder()
	restock(w, httptest.NewRequest(http.MethodPost, "/restock", nil))
	fmt.Print(w.Body)
	// Output: {"type":"about:blank","title":"Conflict","status":409,"code":"lock_busy","detail":"Another request is using this resource."}
}

func ExampleWithKey() {
	locker, err := core.New("shop", core.InProcess())
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close(context.Background())

	type cart struct{ SKUs []string }
	lock := httplock.Lock(locker, middleware.WithKey("stock", middleware.JSONEach(func(c cart) []string { return c.SKUs })))
	checkout := lock(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		for _, key := range locker.Snapshot().Keys {
			fmt.Println("holding", key.Key)
		}
	}))
	checkout.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/checkout", strings.NewReader(`{"skus":["hat","boot"]}`)))
	// Output:
	// holding stock:boot
	// holding stock:hat
}
