package redislease_test

import (
	"context"
	"fmt"
	"log"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/redislease"
)

func Example() {
	server, err := miniredis.Run() // so that the example needs no Redis
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()

	ctx := context.Background()
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer client.Close()
	locker, err := core.New("shop", redislease.New(client))
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close(ctx)

	fmt.Println(locker.Do(ctx, "stock:42", func(context.Context) error {
		fmt.Println("no other process is here")
		return nil
	}))
	// Output:
	// no other process is here
	// <nil>
}
