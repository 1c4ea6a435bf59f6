package sale

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"
)

const (
	// AtOnce is how many buyers shop at the same time.
	AtOnce = 64
	// Every says that of so many buyers, one double-clicks and one retries.
	Every = 10

	// A buyer who is told to come back is too eager to wait out Retry-After.
	// It asks again after each pause, until nobody has been served for its patience.
	pause    = 50 * time.Millisecond
	patience = 15 * time.Second
)

// A Request is one that a buyer sent.
type Request struct {
	Buyer   string
	Shop    string
	TraceID string
	Start   time.Time
	Took    time.Duration
}

// An answer is what a buyer made of a response.
type answer struct {
	status   int
	body     string
	comeBack bool
}

// A crowd is the buyers of one run.
type crowd struct {
	client *http.Client
	shops  []Shop
	path   string

	mu       sync.Mutex
	requests []Request
	done     int
	lastDone time.Time // or when the run began
	result   Result
}

// rush lets every buyer make one purchase, and stops at the first failure.
func (c *crowd) rush(ctx context.Context) (Result, error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	var (
		buyers = c.result.Buyers
		next   atomic.Int64
		inside sync.WaitGroup
	)
	start := time.Now()
	c.lastDone = start
	for range AtOnce {
		inside.Go(func() {
			for n := int(next.Add(1)); n <= buyers && ctx.Err() == nil; n = int(next.Add(1)) {
				if err := c.purchase(ctx, n); err != nil {
					abort(err)
				}
			}
		})
	}
	inside.Wait()
	if err := context.Cause(ctx); err != nil {
		return Result{}, err
	}

	result, all := c.result, c.requests
	result.Elapsed = time.Since(start)
	slices.SortFunc(all, func(a, b Request) int { return cmp.Compare(b.Took, a.Took) })
	result.Slowest, result.P99 = all[0], all[len(all)/100].Took
	return result, nil
}

// purchase plays buyer n, who wants one item. A second request has the same
// Idempotency-Key as the first, and reaches another process.
func (c *crowd) purchase(ctx context.Context, n int) error {
	buyer, key := fmt.Sprint("buyer-", n), rand.Text()
	var (
		answers [2]answer
		errs    [2]error
	)
	click := func(i int) { answers[i], errs[i] = c.insist(ctx, c.shops[(n+i)%len(c.shops)], buyer, key) }

	switch n % Every {
	case 0: // a double click
		var both sync.WaitGroup
		both.Go(func() { click(0) })
		both.Go(func() { click(1) })
		both.Wait()
	case Every / 2: // a retry, as if the answer had been lost on the way
		click(0)
		click(1)
	default:
		click(0)
		answers[1] = answers[0]
	}
	if err := cmp.Or(errs[0], errs[1]); err != nil {
		return err
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if answers[0] != answers[1] {
		c.result.Confused++
	}
	c.lastDone = time.Now()
	if c.done++; c.result.Progress != nil {
		c.result.Progress(c.done)
	}
	return nil
}

// insist repeats a request until the buyer has an item, or knows that none is left.
func (c *crowd) insist(ctx context.Context, shop Shop, buyer, key string) (answer, error) {
	for ; ; time.Sleep(pause) {
		a, err := c.send(ctx, shop, buyer, key)
		switch {
		case err != nil:
			return a, fmt.Errorf("the %s shop did not answer: %w", shop.Framework, err)
		case a.comeBack && !c.stalled():
			continue
		case !a.comeBack && (a.status == http.StatusCreated || a.status == http.StatusConflict):
			return a, nil
		default:
			return a, fmt.Errorf("the %s shop answered %d %s", shop.Framework, a.status, a.body)
		}
	}
}

func (c *crowd) stalled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.lastDone) >= patience
}

func (c *crowd) send(ctx context.Context, shop Shop, buyer, key string) (answer, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, shop.URL+c.path, nil)
	if err != nil {
		return answer{}, err
	}
	// The buyer picks the trace's ID, so that it can ask for the spans later.
	var id trace.TraceID
	_, _ = rand.Read(id[:]) // never fails
	req.Header.Set("Traceparent", fmt.Sprintf("00-%s-%x-01", id, id[:8]))
	if !c.result.NoKeys {
		req.Header.Set("Idempotency-Key", key)
	}
	req.Header.Set(buyerHeader, buyer)

	start := time.Now()
	resp, err := c.client.Do(req)
	if err != nil {
		return answer{}, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	took := time.Since(start)

	c.mu.Lock()
	defer c.mu.Unlock()
	c.requests = append(c.requests, Request{buyer, shop.Framework, id.String(), start, took})
	if resp.Header.Get("Idempotent-Replayed") == "true" {
		c.result.Replays++
	}
	return answer{resp.StatusCode, string(body), resp.Header.Get("Retry-After") != ""}, err
}
