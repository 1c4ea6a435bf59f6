package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"

	"github.com/gin-gonic/gin"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/examples/bench/internal/board"
	"github.com/tierlock/tierlock/ginlock"
)

// serve sells one product until the worker is stopped.
func (w *worker) serve(ctx context.Context) error {
	middleware, err := w.middleware(ctx)
	if err != nil {
		return err
	}
	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.Use(middleware)
	router.POST("/products/:id/buy", w.buy)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	w.board.Ports[w.Index].Store(int32(listener.Addr().(*net.TCPAddr).Port))
	return w.during(ctx, func() error { return router.RunListener(listener) })
}

func (w *worker) middleware(ctx context.Context) (gin.HandlerFunc, error) {
	if w.Contender.Library == libTierlock {
		locker, err := newLocker(ctx, w.Store, w.Namespace)
		if err != nil {
			return nil, err
		}
		return ginlock.Lock(locker), nil
	}
	l, err := w.Contender.open(ctx, w.Store, w.Namespace, w.Load.Goroutines)
	return func(c *gin.Context) {
		err := l.write(c.Request.Context(), "product:"+c.Param("id"), func(int64) error {
			c.Next()
			return nil
		})
		if err != nil {
			c.AbortWithStatus(http.StatusConflict)
		}
	}, err
}

func (w *worker) buy(c *gin.Context) {
	ctx := c.Request.Context()
	var token int64
	if guard, ok := core.GuardFrom(ctx); ok {
		token = guard.Token()
	}
	if err := w.write(ctx, 0, token); err != nil {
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
		url := fmt.Sprintf("http://127.0.0.1:%d/products/42/buy", b.Ports[i].Load())
		wg.Go(func() {
			tallies[i] = drive(ctx, b, load.Goroutines, func(ctx context.Context, _ int) turn {
				return func() (moment, error) {
					err := post(ctx, client, url)
					return moment{now(), b.Phase()}, err
				}
			})
		})
	}
	wg.Wait()
	return tallies
}

func post(ctx context.Context, client *http.Client, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, nil)
	if err != nil {
		return err
	}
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
