package etcdlease_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/etcdlease"
	"github.com/tierlock/tierlock/core/redislease"
)

func Example() {
	client, err := clientv3.New(clientv3.Config{
		Endpoints:            []string{"etcd-0:2379", "etcd-1:2379", "etcd-2:2379"},
		DialKeepAliveTime:    10 * time.Second, // drop a member that has gone silent
		DialKeepAliveTimeout: 2 * time.Second,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	locker, err := core.New("shop", etcdlease.New(client))
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close(context.Background())

	err = locker.Do(context.Background(), core.Key("stock", "42"), func(ctx context.Context) error {
		guard, _ := core.GuardFrom(ctx)
		fmt.Println("restocking with fencing token", guard.Token())
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}

// Locks are in etcd, and the records of Once in Redis.
func Example_records() {
	client, err := clientv3.NewFromURL("etcd-0:2379")
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()
	rdb := redis.NewClient(&redis.Options{Addr: "redis:6379"})
	defer rdb.Close()

	locker, err := core.New("shop", etcdlease.New(client), core.WithRecords(redislease.New(rdb)))
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close(context.Background())
}
