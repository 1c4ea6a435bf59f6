package recipes

import (
	"context"
	"errors"
	"time"

	"github.com/tierlock/tierlock/core"
)

var errSoldOut = errors.New("sold out")

// buyOne sells each buyer one of a product. A buyer who has one gets that order again.
func buyOne(ctx context.Context, locker *core.Locker, product, buyer string,
	sell func(context.Context) (order []byte, err error)) (order []byte, boughtBefore bool, err error) {
	ctx, cancel := core.Detach(ctx) // a buyer who hangs up must not cut the sale short
	defer cancel(nil)

	return locker.Once(ctx, core.Key("purchase", product, buyer), nil, func(ctx context.Context) ([]byte, error) {
		guard, err := locker.Lock(ctx, core.Key("stock", product), core.Wait(5*time.Second))
		if err != nil {
			return nil, core.Retryable(err) // nothing was sold, so the buyer may try again
		}
		defer guard.Unlock()

		order, err := sell(guard.Context())
		if errors.Is(err, errSoldOut) {
			return nil, core.Retryable(err)
		}
		return order, err
	}, core.Retention(30*24*time.Hour)) // longer than the sale
}
