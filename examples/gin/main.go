// This program sells from a stock that is kept in Redis, on Gin. Start it twice:
//
//	go run ./examples/gin -listen localhost:8080 &
//	go run ./examples/gin -listen localhost:8081 &
//	redis-cli set stock:42 10
//	curl -u ann:secret -H 'Idempotency-Key: 1' -X POST localhost:8080/products/42/buy
//	curl -u ann:secret -H 'Idempotency-Key: 1' -X POST localhost:8081/products/42/buy
package main

import (
	"errors"
	"flag"
	"log"
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/redislease"
	"github.com/tierlock/tierlock/ginlock"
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

	router := gin.Default()
	router.Use(
		gin.BasicAuth(gin.Accounts{"ann": "secret"}),
		ginlock.Idempotent(locker, middleware.Value(gin.AuthUserKey)),
		ginlock.Lock(locker),
	)
	router.POST("/products/:id/buy", func(c *gin.Context) {
		ctx, key := c.Request.Context(), "stock:"+c.Param("id")
		stock, err := rdb.Get(ctx, key).Int()
		if err == nil && stock > 0 {
			err = rdb.Set(ctx, key, stock-1, 0).Err() // safe only under the lock
		}
		switch {
		case err != nil && !errors.Is(err, redis.Nil):
			_ = c.AbortWithError(http.StatusInternalServerError, err)
		case stock <= 0:
			c.JSON(http.StatusConflict, gin.H{"message": "sold out"})
		default:
			c.JSON(http.StatusCreated, gin.H{"left": stock - 1})
		}
	})
	log.Fatal(router.Run(*listen))
}
