package sale

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
	"go.opentelemetry.io/otel"
)

// books are the shops' shared database. For each product they have a number
// in stock, and lists of the buyer of each order and of each charge.
type books struct {
	rdb       *redis.Client
	namespace string
}

func (b books) key(kind, product string) string { return b.namespace + ":" + kind + ":" + product }

// A receipt answers a purchase.
type receipt struct {
	Order  int64  `json:"order,omitempty"`
	Charge int64  `json:"charge,omitempty"`
	Error  string `json:"error,omitempty"`
}

var errSoldOut = errors.New("sold out")

// maxDelay bounds ?delay=, which makes the payment slow enough to watch.
const maxDelay = 10 * time.Second

// buy is the handler, written as if it never ran twice or beside another.
func (b books) buy(r *http.Request, product string) (int, receipt) {
	buyer := r.Header.Get(buyerHeader)
	if buyer == "" {
		return http.StatusBadRequest, receipt{Error: "name the buyer in the " + buyerHeader + " header"}
	}
	delay, err := time.ParseDuration(cmp.Or(r.URL.Query().Get("delay"), "0"))
	if err != nil || delay < 0 || delay > maxDelay {
		return http.StatusBadRequest, receipt{Error: fmt.Sprintf("delay must be a duration from 0s to %v", maxDelay)}
	}

	var done receipt
	for _, step := range []struct {
		name string
		run  func(context.Context) error
	}{
		{"deduct stock", func(ctx context.Context) error {
			return b.deduct(ctx, product)
		}},
		{"create order", func(ctx context.Context) (err error) {
			done.Order, err = b.rdb.RPush(ctx, b.key("orders", product), buyer).Result()
			return err
		}},
		{"confirm payment", func(ctx context.Context) (err error) {
			time.Sleep(delay)
			done.Charge, err = b.rdb.RPush(ctx, b.key("charges", product), buyer).Result()
			return err
		}},
	} {
		ctx, span := otel.Tracer("shop").Start(r.Context(), step.name)
		err := step.run(ctx)
		span.End()
		if err != nil {
			status, reason := explain(err)
			return status, receipt{Error: reason}
		}
	}
	return http.StatusCreated, done
}

// deduct reads the stock and then writes it. Two calls that overlap read the
// same number, and sell the same item.
func (b books) deduct(ctx context.Context, product string) error {
	left, err := b.rdb.Get(ctx, b.key("stock", product)).Int()
	if err != nil {
		return err
	}
	if left <= 0 {
		return errSoldOut
	}
	return b.rdb.Set(ctx, b.key("stock", product), left-1, 0).Err()
}

func explain(err error) (status int, reason string) {
	switch {
	case errors.Is(err, errSoldOut):
		return http.StatusConflict, err.Error()
	case errors.Is(err, redis.Nil):
		return http.StatusNotFound, "no such product"
	default:
		return http.StatusInternalServerError, "the books in Redis cannot be reached"
	}
}

// A Tally is what the books say of one product, whatever buyers were told.
type Tally struct {
	Left             int `json:"left"`
	Orders           int `json:"orders"`
	Charges          int `json:"charges"`
	DuplicateOrders  int `json:"duplicate_orders"` // beyond one for each buyer
	DuplicateCharges int `json:"duplicate_charges"`
}

func (b books) tally(ctx context.Context, product string) (t Tally, err error) {
	if t.Left, err = b.rdb.Get(ctx, b.key("stock", product)).Int(); err != nil {
		return t, err
	}
	if t.Orders, t.DuplicateOrders, err = b.count(ctx, b.key("orders", product)); err != nil {
		return t, err
	}
	t.Charges, t.DuplicateCharges, err = b.count(ctx, b.key("charges", product))
	return t, err
}

func (b books) count(ctx context.Context, list string) (all, duplicates int, err error) {
	buyers, err := b.rdb.LRange(ctx, list, 0, -1).Result()
	slices.Sort(buyers)
	return len(buyers), len(buyers) - len(slices.Compact(buyers)), err
}

// A listing answers a question about a product.
type listing struct {
	*Tally
	Error string `json:"error,omitempty"`
}

func (b books) show(r *http.Request, product string) (int, listing) {
	tally, err := b.tally(r.Context(), product)
	if err != nil {
		status, reason := explain(err)
		return status, listing{Error: reason}
	}
	return http.StatusOK, listing{Tally: &tally}
}

// erase removes the books, and tierlock's keys in the same namespace.
func (b books) erase(ctx context.Context) error {
	for cursor := uint64(0); ; {
		keys, next, err := b.rdb.Scan(ctx, cursor, "*"+b.namespace+":*", 5000).Result()
		if len(keys) > 0 {
			err = b.rdb.Del(ctx, keys...).Err()
		}
		if err != nil || next == 0 {
			return err
		}
		cursor = next
	}
}
