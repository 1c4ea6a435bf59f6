package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/batch"
	"github.com/tierlock/tierlock/examples/bench/internal/ledger"
)

// supply is more than any trial can sell.
const supply = 1 << 40

// A purchase returns nil if the buyer got a unit, and that is committed.
type purchase func(ctx context.Context, buyer int64) error

var errSoldOut = errors.New("sold out")

func answer(sold bool, err error) error {
	if err == nil && !sold {
		return errSoldOut
	}
	return err
}

// openPurchase connects one process. The locker is nil unless the contender is tierlock's.
func (w *worker) openPurchase(ctx context.Context) (purchase, *core.Locker, error) {
	books, err := ledger.Open(ctx, w.Database.URL(), w.Contender.Pool)
	if err != nil {
		return nil, nil, err
	}
	transaction := func(ctx context.Context, buyer int64) error {
		sold, err := books.Transaction(ctx, func() []int64 { return []int64{buyer} })
		return answer(sold == 1, err)
	}
	key := w.keys[0]
	switch w.Contender.Library {
	case libStatement:
		return func(ctx context.Context, buyer int64) error { return answer(books.Statement(ctx, buyer)) }, nil, nil
	case libForUpdate:
		return transaction, nil, nil
	case libYardstick:
		return startGroupCommit(ctx, books.Transaction), nil, nil
	case libStepwise:
		return startGroupCommit(ctx, books.Stepwise), nil, nil
	case libRedislock:
		locked, err := openRedislock(ctx, w.Contender, w.Store, w.Load.Goroutines)
		return func(ctx context.Context, buyer int64) error {
			return locked(ctx, key, func(int64) error { return transaction(ctx, buyer) })
		}, nil, err
	}

	locker, err := newLocker(ctx, w.Store, w.Namespace)
	if err != nil {
		return nil, nil, err
	}
	switch w.Contender.Library {
	case libDo:
		return func(ctx context.Context, buyer int64) error {
			return locker.Do(ctx, key, func(ctx context.Context) error { return transaction(ctx, buyer) })
		}, locker, nil
	case libBatchTx:
		return batched(locker, key, func(ctx context.Context, buyers []int64) (int, error) {
			return books.Transaction(ctx, func() []int64 { return buyers })
		}), locker, nil
	case libBatch:
		return batched(locker, key, func(ctx context.Context, buyers []int64) (int, error) {
			guard, _ := core.GuardFrom(ctx)
			return books.Fenced(ctx, guard.Token(), buyers)
		}), locker, nil
	}
	return nil, nil, fmt.Errorf("%s is not a way to buy", w.Contender.Library)
}

// batched takes a function that returns how many of the first buyers got a unit.
func batched(locker *core.Locker, key string, sell func(context.Context, []int64) (int, error)) purchase {
	batcher := batch.New(locker, func(ctx context.Context, _ string, buyers []int64) ([]bool, error) {
		sold, err := sell(ctx, buyers)
		got := make([]bool, len(buyers))
		for i := range sold {
			got[i] = true
		}
		return got, err
	})
	return func(ctx context.Context, buyer int64) error { return answer(batcher.Do(ctx, key, buyer)) }
}

// buyerTurn makes one goroutine a buyer. Its wait lasts until it has its answer.
func (w *worker) buyerTurn(ctx context.Context, buy purchase, goroutine int) turn {
	buyer := w.Load.buyer(w.Index, goroutine)
	return func() (moment, error) {
		err := buy(ctx, buyer)
		return moment{now(), w.board.Phase()}, err
	}
}

func (l workload) buyer(process, goroutine int) int64 { return int64(process*l.Goroutines + goroutine) }
