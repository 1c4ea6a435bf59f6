package zklease_test

import (
	"context"
	"crypto/tls"
	"log"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/zklease"
)

func Example() {
	ctx := context.Background()
	locker, err := core.New("shop", zklease.New([]string{"zk1:2181", "zk2:2181", "zk3:2181"}))
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close(ctx)

	err = locker.Do(ctx, core.Key("stock", "42"), func(ctx context.Context) error {
		guard, _ := core.GuardFrom(ctx)
		log.Println("restocking with fencing token", guard.Token())
		return nil
	})
	if err != nil {
		log.Println(err)
	}
}

// A shared ensemble, reached over TLS, in which only this service can touch its locks.
func ExampleNew_secured() {
	backend := zklease.New([]string{"zk1:2281,zk2:2281,zk3:2281"},
		zklease.WithRoot("/apps/shop/locks"),
		zklease.WithDialer(new(tls.Dialer).DialContext),
		zklease.WithAuth("digest", []byte("shop:password")),
		zklease.WithACL(zk.AuthACL(zk.PermAll)))

	locker, err := core.New("shop", backend)
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close(context.Background())
}
