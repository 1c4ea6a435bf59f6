package ginlock_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/gin-gonic/gin"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/ginlock"
	"github.com/tierlock/tierlock/middleware"
)

func ExampleLock() {
	locker, err := core.New("shop", core.InProcess()) // or redislease.New(client)
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close(context.Background())

	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.Use(ginlock.Lock(locker))
	router.POST("/products/:id/buy", func(c *gin.Context) {
		guard, _ := core.GuardFrom(c)
		fmt.Println("product 42 is ours:", guard.TokenFor("/products/42") > 0)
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
	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.POST("/orders", ginlock.Idempotent(locker, middleware.Header("X-Api-Key")), func(c *gin.Context) {
		orders++
		c.String(http.StatusCreated, "order %d", orders)
	})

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

func ExampleLimit() {
	locker, err := core.New("shop", core.InProcess()) // or redislease.New(client)
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close(context.Background())

	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.GET("/reports/:id", ginlock.Limit(locker, 20), func(*gin.Context) {
		key := locker.Snapshot().Keys[0]
		fmt.Println(key.Key, "has", key.Held, "of", key.Limit)
	})

	router.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodGet, "/reports/7", nil))
	// Output: /reports/:id has 1 of 20
}
