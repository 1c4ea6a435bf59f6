// Package sale holds a flash sale: three server processes, on Gin, Echo and
// net/http, sell one stock to buyers who double-click and retry.
//
// The stock, orders and charges are in Redis. The locks may be in any back end.
// Read routes.go for how each framework uses tierlock, till.go for the four ways
// to sell, books.go for the work that they protect, and crowd.go for the buyers.
package sale

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Config says where a sale keeps its state.
type Config struct {
	// Redis has the books. It is host:port, or a URL.
	Redis string
	// Store is passed to the [NewLocker].
	Store string
}

// A Sale is three running shops. It is not safe for concurrent use.
type Sale struct {
	Shops []Shop
	// Redis is the server's address, without any password.
	Redis string
	// Namespace is random, and is part of each Redis key that the sale writes.
	Namespace string

	books    books
	client   *http.Client
	products int
}

// Open starts the shops. The program must have called [Play].
func Open(ctx context.Context, config Config) (*Sale, error) {
	rdb, err := connect(ctx, config.Redis)
	if err != nil {
		return nil, err
	}
	namespace := "flashsale-" + strings.ToLower(rand.Text()[:10])
	s := &Sale{
		Redis:     rdb.Options().Addr,
		Namespace: namespace,
		books:     books{rdb, namespace},
		client:    &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 2 * AtOnce}, Timeout: patience},
	}
	for i := range frameworks {
		shop, err := startShop(ctx, briefing{i, namespace, config.Redis, config.Store})
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
		s.Shops = append(s.Shops, shop)
	}
	return s, nil
}

// Close ends the shops, and removes the sale's keys from Redis.
func (s *Sale) Close() error {
	s.client.CloseIdleConnections()
	var stopping sync.WaitGroup
	for _, shop := range s.Shops {
		stopping.Go(shop.process.Stop)
	}
	stopping.Wait()

	defer s.books.rdb.Close()
	if err := s.books.erase(context.Background()); err != nil {
		return fmt.Errorf("removing the keys *%s:* from Redis: %w", s.Namespace, err)
	}
	return nil
}

// Offer puts a new product on sale, and returns its ID.
func (s *Sale) Offer(ctx context.Context, stock int) (string, error) {
	s.products++
	product := strconv.Itoa(s.products)
	if err := s.books.rdb.Set(ctx, s.books.key("stock", product), stock, 0).Err(); err != nil {
		return "", fmt.Errorf("writing the stock to Redis: %w", err)
	}
	return product, nil
}

// MaxBuyers is the largest crowd whose spans the shops have room for.
const MaxBuyers = 20_000

// A Plan describes one run.
type Plan struct {
	Way    Way
	Stock  int
	Buyers int           // 1 to MaxBuyers
	Commit time.Duration // what a commit takes
	NoKeys bool          // buyers send no Idempotency-Key
	// Progress, if not nil, is told how many buyers are done, one call at a time.
	Progress func(done int)
}

// Run offers a new product and lets the buyers in. An error says that the run
// could not be finished. Whether it went well is for [Result.Check] to say.
func (s *Sale) Run(ctx context.Context, plan Plan) (Result, error) {
	product, err := s.Offer(ctx, plan.Stock)
	if err != nil {
		return Result{}, err
	}
	path := fmt.Sprintf("%s/products/%s/buy?delay=%dns", ways[plan.Way].prefix, product, plan.Commit)
	c := &crowd{client: s.client, shops: s.Shops, path: path, result: Result{Plan: plan}}

	before, err := s.load(ctx)
	if err != nil {
		return Result{}, err
	}
	result, err := c.rush(ctx)
	if err != nil {
		return Result{}, err
	}
	after, err := s.load(ctx)
	if err != nil {
		return Result{}, err
	}
	result.Load = after.since(before)
	result.Tally, err = s.books.tally(ctx, product)
	return result, err
}

func getJSON[T any](ctx context.Context, client *http.Client, url string) (value T, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return value, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return value, err
	}
	defer resp.Body.Close()
	err = json.NewDecoder(resp.Body).Decode(&value)
	return value, err
}

// A Result is what one run measured.
type Result struct {
	Plan
	Tally

	Replays  int // responses marked Idempotent-Replayed
	Confused int // buyers who got two different answers for one purchase
	Load     Load
	Elapsed  time.Duration
	P99      time.Duration // of one request, as its buyer saw it
	Slowest  Request
}

// Oversold is how many orders there are no goods for.
func (r Result) Oversold() int { return max(0, r.Orders-r.Stock) }

// PerSecond is the rate at which buyers got their final answers. A request that
// has to be sent again adds nothing to it.
func (r Result) PerSecond() float64 { return float64(r.Buyers) / r.Elapsed.Seconds() }

// Check returns an error for each way in which the sale went wrong.
func (r Result) Check() error {
	var faults []error
	expect := func(what string, got, want int) {
		if got != want {
			faults = append(faults, fmt.Errorf("%s: %d, and should be %d", what, got, want))
		}
	}
	demand := min(r.Stock, r.Buyers)
	expect("orders", r.Orders, demand)
	expect("charges", r.Charges, demand)
	expect("left in stock", r.Left, r.Stock-demand)
	expect("duplicate orders", r.DuplicateOrders, 0)
	expect("duplicate charges", r.DuplicateCharges, 0)
	expect("buyers with two different answers", r.Confused, 0)
	return errors.Join(faults...)
}
