package core_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync/atomic"
	"time"

	"github.com/tierlock/tierlock/core"
)

// exampleLocker needs no server. A service passes redislease.New(client) instead.
func exampleLocker() *core.Locker {
	locker, err := core.New("shop", core.InProcess())
	if err != nil {
		log.Fatal(err)
	}
	return locker
}

func Example() {
	ctx := context.Background()
	locker, err := core.New("shop", core.InProcess()) // or redislease.New(client)
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close(ctx)

	stock := 10
	err = locker.Do(ctx, core.Key("stock", "42"), func(context.Context) error {
		stock--
		return nil
	})
	fmt.Println(stock, err)
	// Output: 9 <nil>
}

func ExampleKey() {
	fmt.Println(core.Key("stock", "42"))
	fmt.Println(core.Key("cart", "eu:ann", "7"))
	// Output:
	// stock:42
	// cart:eu%3Aann:7
}

func ExampleLocker_Lock() {
	ctx, locker := context.Background(), exampleLocker()
	defer locker.Close(ctx)

	guard, err := locker.Lock(ctx, "report", core.Wait(time.Second))
	if err != nil {
		log.Fatal(err)
	}
	defer guard.Unlock()

	_, err = locker.TryLock(ctx, "report")
	fmt.Println("another caller:", err)

	// With the guard's context, a call re-enters.
	err = locker.Do(guard.Context(), "report", func(context.Context) error { return nil })
	fmt.Println("the holder:", err)
	// Output:
	// another caller: tierlock: key is busy
	// the holder: <nil>
}

func ExampleShared() {
	ctx, locker := context.Background(), exampleLocker()
	defer locker.Close(ctx)

	reader, err := locker.Lock(ctx, "stock:42", core.Shared())
	if err != nil {
		log.Fatal(err)
	}
	defer reader.Unlock()

	work := func(context.Context) error { return nil }
	fmt.Println("a reader:", locker.Do(ctx, "stock:42", work, core.Shared(), core.Wait(0)))
	fmt.Println("a writer:", locker.Do(ctx, "stock:42", work, core.Wait(0)))
	// Output:
	// a reader: <nil>
	// a writer: tierlock: key is busy
}

func ExampleLocker_ReadOptimistic() {
	ctx, locker := context.Background(), exampleLocker()
	defer locker.Close(ctx)
	var ann, bob atomic.Int64 // they stand for rows, which a writer may be changing
	ann.Store(70)
	bob.Store(30)

	var total int64
	err := locker.ReadOptimistic(ctx, "ledger", func(context.Context) error {
		total = ann.Load() + bob.Load() // assign, since this may run twice
		return nil
	})
	fmt.Println(total, err)
	// Output: 100 <nil>
}

func ExampleLocker_LockAll() {
	ctx, locker := context.Background(), exampleLocker()
	defer locker.Close(ctx)
	balances := map[string]int{"ann": 70, "bob": 30}

	from, to := core.Key("account", "bob"), core.Key("account", "ann")
	guard, err := locker.LockAll(ctx, []string{from, to})
	if err != nil {
		log.Fatal(err)
	}
	defer guard.Unlock()
	balances["bob"] -= 5
	balances["ann"] += 5
	fmt.Println(balances, guard.TokenFor(from) > 0)
	// Output: map[ann:75 bob:25] true
}

func ExampleLocker_Once() {
	ctx, locker := context.Background(), exampleLocker()
	defer locker.Close(ctx)

	gatewayIsUp := false
	charge := func(context.Context) ([]byte, error) {
		if !gatewayIsUp {
			gatewayIsUp = true
			return nil, core.Retryable(errors.New("could not connect"))
		}
		return []byte("charge 1"), nil
	}
	for _, message := range []string{"pay 5", "pay 5", "pay 5", "pay 6"} {
		result, replayed, err := locker.Once(ctx, "event:7", []byte(message), charge)
		fmt.Printf("%q %v %v\n", result, replayed, err)
	}
	// Output:
	// "" false could not connect
	// "charge 1" false <nil>
	// "charge 1" true <nil>
	// "" false tierlock: key was used with another fingerprint
}

func ExampleLocker_Acquire() {
	ctx, locker := context.Background(), exampleLocker()
	defer locker.Close(ctx)

	for range 3 {
		permit, err := locker.Acquire(ctx, "partner", 2, core.Wait(0))
		if fmt.Println(err); err == nil {
			defer permit.Unlock()
		}
	}
	// Output:
	// <nil>
	// <nil>
	// tierlock: key is busy
}
