package main

import (
	"context"
	"testing"

	"github.com/moby/locker"

	"github.com/tierlock/tierlock/core"
)

// BenchmarkUncontended sets Lock and Unlock, with no store and no rival, beside
// a bare keyed mutex.
func BenchmarkUncontended(b *testing.B) {
	const key = "stock:42"
	b.Run("tierlock", func(b *testing.B) {
		ctx := context.Background()
		locks, err := core.New("bench", core.InProcess())
		if err != nil {
			b.Fatal(err)
		}
		b.ReportAllocs()
		for b.Loop() {
			guard, err := locks.Lock(ctx, key)
			if err != nil {
				b.Fatal(err)
			}
			if err := guard.Unlock(); err != nil {
				b.Fatal(err)
			}
		}
		if err := locks.Close(ctx); err != nil {
			b.Fatal(err)
		}
	})
	b.Run("moby-locker", func(b *testing.B) {
		locks := locker.New()
		b.ReportAllocs()
		for b.Loop() {
			locks.Lock(key)
			if err := locks.Unlock(key); err != nil {
				b.Fatal(err)
			}
		}
	})
}
