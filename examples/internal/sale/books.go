package sale

import (
	"context"
	"errors"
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

// A purchase is one buyer's wish for one item.
type purchase struct {
	product, buyer string
	commit         time.Duration // how long it takes to commit
}

// A receipt answers a purchase.
type receipt struct {
	Order  int64  `json:"order,omitempty"`
	Charge int64  `json:"charge,omitempty"`
	Error  string `json:"error,omitempty"`
}

const soldOut = "sold out"

// sell answers purchases of one product: a single one, or a batch. It is written as
// if it never ran twice or beside another. Two calls that overlap read the same
// stock, and sell the same items.
func (b books) sell(ctx context.Context, in []purchase) ([]receipt, error) {
	product, out := in[0].product, slices.Repeat([]receipt{{Error: soldOut}}, len(in))
	var (
		buyers                []string // those who get an item
		commit                time.Duration
		lastOrder, lastCharge int64
	)
	for _, step := range []struct {
		name string
		run  func(context.Context) error
	}{
		{"deduct stock", func(ctx context.Context) error {
			left, err := b.rdb.Get(ctx, b.key("stock", product)).Int()
			if err != nil || left <= 0 {
				return err
			}
			for _, p := range in[:min(left, len(in))] {
				buyers, commit = append(buyers, p.buyer), max(commit, p.commit)
			}
			return b.rdb.Set(ctx, b.key("stock", product), left-len(buyers), 0).Err()
		}},
		{"create order", func(ctx context.Context) (err error) {
			lastOrder, err = b.rdb.RPush(ctx, b.key("orders", product), buyers).Result()
			return err
		}},
		{"confirm payment", func(ctx context.Context) (err error) {
			lastCharge, err = b.rdb.RPush(ctx, b.key("charges", product), buyers).Result()
			return err
		}},
		{"commit", func(context.Context) error {
			time.Sleep(commit) // Redis writes to memory, where a database would wait for its disk
			return nil
		}},
	} {
		ctx, span := otel.Tracer("shop").Start(ctx, step.name)
		err := step.run(ctx)
		span.End()
		if err != nil || len(buyers) == 0 {
			return out, err
		}
	}
	for i := range buyers {
		later := int64(len(buyers) - 1 - i)
		out[i] = receipt{Order: lastOrder - later, Charge: lastCharge - later}
	}
	return out, nil
}

func explain(err error) (status int, reason string) {
	if errors.Is(err, redis.Nil) {
		return http.StatusNotFound, "no such product"
	}
	return http.StatusInternalServerError, "the books in Redis cannot be reached"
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
