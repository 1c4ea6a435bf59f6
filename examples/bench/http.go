package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strconv"
	"sync"

	"github.com/gin-gonic/gin"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/examples/bench/internal/board"
	"github.com/tierlock/tierlock/ginlock"
	"github.com/tierlock/tierlock/middleware"
)

// serve sells one product until the worker is stopped.
func (w *worker) serve(ctx context.Context) error {
	open := w.lockHandlers
	if w.Load.Checkout {
		open = w.checkoutHandlers
	} else if w.Load.Buy {
		open = w.purchaseHandlers
	}
	handlers, err := open(ctx)
	if err != nil {
		return err
	}
	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.POST("/products/:id/buy", handlers...)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	w.board.Ports[w.Index].Store(int32(listener.Addr().(*net.TCPAddr).Port))
	return w.during(ctx, func() error { return router.RunListener(listener) })
}

func (w *worker) lockHandlers(ctx context.Context) (gin.HandlersChain, error) {
	if w.Contender.Library == libTierlock {
		locker, err := newLocker(ctx, w.Store, w.Namespace)
		if err != nil {
			return nil, err
		}
		return gin.HandlersChain{ginlock.Lock(locker), w.writeStock}, nil
	}
	l, err := w.Contender.open(ctx, w.Store, w.Namespace, w.Load.Goroutines)
	locked := func(c *gin.Context) {
		err := l.write(c.Request.Context(), "product:"+c.Param("id"), func(int64) error {
			c.Next()
			return nil
		})
		if err != nil {
			c.AbortWithStatus(http.StatusConflict)
		}
	}
	return gin.HandlersChain{locked, w.writeStock}, err
}

func (w *worker) writeStock(c *gin.Context) {
	ctx := c.Request.Context()
	var token int64
	if guard, ok := core.GuardFrom(ctx); ok {
		token = guard.Token()
	}
	respond(c, w.write(ctx, 0, token))
}

// buyerHeader stands in for a login.
const buyerHeader = "Buyer"

func (w *worker) purchaseHandlers(ctx context.Context) (gin.HandlersChain, error) {
	buy, locker, err := w.openPurchase(ctx)
	if err != nil {
		return nil, err
	}
	var handlers gin.HandlersChain
	if w.Contender.Idempotent {
		handlers = append(handlers, ginlock.Idempotent(locker, middleware.Header(buyerHeader), middleware.Required()))
	}
	return append(handlers, func(c *gin.Context) {
		buyer, err := strconv.ParseInt(c.GetHeader(buyerHeader), 10, 64)
		if err == nil {
			err = buy(c.Request.Context(), buyer)
		}
		respond(c, err)
	}), nil
}

func respond(c *gin.Context, err error) {
	if err != nil {
		c.String(http.StatusInternalServerError, "%v", err)
		return
	}
	c.String(http.StatusOK, "sold")
}

// shop plays the clients of every server, and returns a tally for each server.
// Here a wait lasts until the whole response has come.
func shop(ctx context.Context, b *board.Board, load workload) []tally {
	transport := &http.Transport{MaxIdleConnsPerHost: load.Goroutines}
	defer transport.CloseIdleConnections()
	client := &http.Client{Transport: transport}
	tallies := make([]tally, load.Processes)
	var wg sync.WaitGroup
	for i := range tallies {
		urls := make([]string, load.Keys)
		for product := range urls {
			urls[product] = fmt.Sprintf("http://127.0.0.1:%d/products/%d/buy", b.Ports[i].Load(), product+1)
		}
		wg.Go(func() {
			tallies[i] = drive(ctx, b, load.Goroutines, func(ctx context.Context, goroutine int) turn {
				buyer, requests := strconv.FormatInt(load.buyer(i, goroutine), 10), 0
				return func() (moment, error) {
					header := make(http.Header)
					if requests++; load.Buy {
						header.Set(buyerHeader, buyer)
						header.Set("Idempotency-Key", strconv.Itoa(requests))
					}
					err := post(ctx, client, urls[rand.N(len(urls))], header)
					return moment{now(), b.Phase()}, err
				}
			})
		})
	}
	wg.Wait()
	return tallies
}

func post(ctx context.Context, client *http.Client, url string, header http.Header) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, nil)
	if err != nil {
		return err
	}
	request.Header = header
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", response.Status, body)
	}
	return err
}
