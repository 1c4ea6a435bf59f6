// This program sells from a stock that is kept in Redis, on Echo v5. Start it twice:
//
//	go run ./examples/echo -listen localhost:8080 &
//	go run ./examples/echo -listen localhost:8081 &
//	redis-cli set stock:42 10
//	curl -u ann:secret -H 'Idempotency-Key: 1' -X POST localhost:8080/products/42/buy
//	curl -u ann:secret -H 'Idempotency-Key: 1' -X POST localhost:8081/products/42/buy
package main

import (
	"errors"
	"flag"
	"log"
	"net/http"

	"github.com/labstack/echo/v5"
	echomw "github.com/labstack/echo/v5/middleware"
	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/redislease"
	"github.com/tierlock/tierlock/echolock/v5"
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

	e := echo.New()
	e.Use(
		echomw.Recover(),
		echomw.BasicAuth(func(c *echo.Context, user, password string) (bool, error) {
			c.Set("user", user)
			return user == "ann" && password == "secret", nil
		}),
		echolock.Idempotent(locker, middleware.Value("user")),
		echolock.Lock(locker),
	)
	e.POST("/products/:id/buy", func(c *echo.Context) error {
		ctx, key := c.Request().Context(), "stock:"+c.Param("id")
		stock, err := rdb.Get(ctx, key).Int()
		if err != nil && !errors.Is(err, redis.Nil) {
			return err
		}
		if stock <= 0 {
			return echo.NewHTTPError(http.StatusConflict, "sold out")
		}
		if err := rdb.Set(ctx, key, stock-1, 0).Err(); err != nil { // safe only under the lock
			return err
		}
		return c.JSON(http.StatusCreated, map[string]int{"left": stock - 1})
	})
	log.Fatal(http.ListenAndServe(*listen, e))
}
