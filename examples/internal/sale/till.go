package sale

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/batch"
	"github.com/tierlock/tierlock/middleware"
)

// A Way says what keeps purchases apart.
type Way int

// The ways to sell.
const (
	NoLock    Way = iota
	PlainLock     // SET NX, which every waiter polls
	Lock          // tierlock's Lock middleware
	Batch         // tierlock's package batch
)

var ways = [...]struct{ name, prefix string }{
	NoLock:    {"no lock", "/bare"},
	PlainLock: {"a plain Redis lock", "/plain"},
	Lock:      {"tierlock's lock", ""},
	Batch:     {"tierlock's batch", "/batch"},
}

func (w Way) String() string { return ways[w].name }

// A till takes purchases over HTTP, and enters them in the books.
type till struct {
	books
	plain   plainLock
	batches *batch.Batcher[purchase, receipt]
}

func newTill(b books, locker *core.Locker, locks *redis.Client) *till {
	sell := func(ctx context.Context, _ string, in []purchase) ([]receipt, error) { return b.sell(ctx, in) }
	return &till{b, plainLock{locks}, batch.New(locker, sell)}
}

// maxDelay bounds ?delay=, which is how long the commit takes.
const maxDelay = 10 * time.Second

// buy is the handler.
func (t *till) buy(way Way, w http.ResponseWriter, r *http.Request, product string) {
	buyer := r.Header.Get(buyerHeader)
	if buyer == "" {
		writeJSON(w, http.StatusBadRequest, receipt{Error: "name the buyer in the " + buyerHeader + " header"})
		return
	}
	delay, err := time.ParseDuration(cmp.Or(r.URL.Query().Get("delay"), "0"))
	if err != nil || delay < 0 || delay > maxDelay {
		writeJSON(w, http.StatusBadRequest, receipt{Error: fmt.Sprintf("delay must be a duration from 0s to %v", maxDelay)})
		return
	}

	done, err := t.enter(r.Context(), way, purchase{product, buyer, delay})
	refusal, refused := middleware.RefusalFor(err)
	switch {
	case refused:
		if refusal.Code != middleware.CodeOutcomeUnknown {
			middleware.NothingHappened(r.Context())
		}
		refusal.ServeHTTP(w, r)
	case err != nil:
		status, reason := explain(err)
		writeJSON(w, status, receipt{Error: reason})
	case done.Error == soldOut:
		writeJSON(w, http.StatusConflict, done)
	default:
		writeJSON(w, http.StatusCreated, done)
	}
}

func (t *till) enter(ctx context.Context, way Way, p purchase) (receipt, error) {
	switch way {
	case Batch: // on the key that the Lock middleware takes
		return t.batches.Do(ctx, middleware.ResourceKey("/products/"+p.product), p)
	case PlainLock:
		unlock, err := t.plain.lock(ctx, t.key("lock", p.product))
		if err != nil {
			return receipt{}, err
		}
		defer unlock()
	case NoLock, Lock: // any lock is on the route
	}
	out, err := t.sell(ctx, []purchase{p})
	return out[0], err
}
