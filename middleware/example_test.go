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
