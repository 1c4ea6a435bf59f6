// This program sells from a stock that is kept in Redis, on net/http. Start it twice:
//
//	go run ./examples/nethttp -listen localhost:8080 &
//	go run ./examples/nethttp -listen localhost:8081 &
//	redis-cli set stock:42 10
//	curl -u ann:secret -H 'Idempotency-Key: 1' -X POST localhost:8080/products/42/buy
//	curl -u ann:secret -H 'Idempotency-Key: 1' -X POST localhost:8081/products/42/buy
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/redislease"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
)

func main() {
	listen := flag.String("listen", "localhost:8080", "address to serve on")
	addr := flag.String("redis", "localhost:6379", "address of Redis")
	flag.Parse()

	rdb := redis.NewClient(&redis.Options{Addr: *addr})
	locker, err := core.New("shop", redislease.New(rdb))
	if err != nil {
		log.Fatal(err)
	}

	mux := http.NewServeMux()
	mux.HandleFunc("POST /products/{id}/buy", func(w http.ResponseWriter, r *http.Request) {
		key := "stock:" + r.PathValue("id")
		stock, err := rdb.Get(r.Context(), key).Int()
		if err == nil && stock > 0 {
			err = rdb.Set(r.Context(), key, stock-1, 0).Err() // safe only under the lock
		}
		switch {
		case err != nil && !errors.Is(err, redis.Nil):
			http.Error(w, "the stock cannot be reached", http.StatusInternalServerError)
		case stock <= 0:
			http.Error(w, "sold out", http.StatusConflict)
		default:
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(http.StatusCreated)
			fmt.Fprintf(w, `{"left":%d}`, stock-1)
		}
	})
	idempotent, lock := httplock.Idempotent(locker, middleware.Value(userKey{})), httplock.Lock(locker)
	log.Fatal(http.ListenAndServe(*listen, authenticate(idempotent(lock(mux)))))
}

type userKey struct{}

func authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		if user != "ann" || password != "secret" {
			http.Error(w, "who are you?", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, user)))
	})
}
