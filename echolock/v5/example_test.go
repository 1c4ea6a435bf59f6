package echolock_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/labstack/echo/v5"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/echolock/v5"
	"github.com/tierlock/tierlock/middleware"
)

func ExampleLock() {
	locker, err := core.New("shop", core.InProcess()) // or redislease.New(client)
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close(context.Background())

	router := echo.New()
	router.Use(echolock.Lock(locker))
	router.POST("/products/:id/buy", func(c *echo.Context) error {
		guard, _ := core.GuardFrom(c.Request().Context())
		fmt.Println("product 42 is ours:", guard.TokenFor("/products/42") > 0)
		return nil
	})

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
	router := echo.New()
	router.POST("/orders", func(c *echo.Context) error {
		orders++
		return c.String(http.StatusCreated, fmt.Sprint("order ", orders))
	}, echolock.Idempotent(locker, middleware.Header("X-Api-Key")))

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
