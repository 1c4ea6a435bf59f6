package middleware_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"testing"

	"github.com/gin-gonic/gin"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/ginlock"
	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

func ginService(t *testing.T, ls layers, handlers ...gin.HandlerFunc) rig.Server {
	e := gin.New()
	e.Use(func(c *gin.Context) { // renders errors, as services commonly do
		if c.Next(); len(c.Errors) > 0 && !c.Writer.Written() {
			c.String(http.StatusBadGateway, "outer: %v", c.Errors.Last())
		}
	})
	e.Use(ls.gin()...).POST("/products/:id/buy", handlers...)
	return rig.Serve(t, e)
}

func TestGinsWaysToAnswer(t *testing.T) {
	declined := errors.New("declined")
	for name, c := range map[string]struct {
		handler gin.HandlerFunc
		stored  bool
	}{
		"JSON":                {func(c *gin.Context) { c.JSON(201, gin.H{"id": 1}) }, true},
		"String":              {func(c *gin.Context) { c.String(201, "made") }, true},
		"WriteString":         {func(c *gin.Context) { _, _ = c.Writer.WriteString("made") }, true},
		"the last Status":     {func(c *gin.Context) { c.Status(201); c.Status(202) }, true},
		"a header after it":   {func(c *gin.Context) { c.Status(204); c.Header("X-Order", "1") }, true},
		"Redirect":            {func(c *gin.Context) { c.Redirect(303, "/orders/1") }, true},
		"Abort":               {func(c *gin.Context) { c.Abort() }, true},
		"AbortWithStatus":     {func(c *gin.Context) { c.AbortWithStatus(403) }, true},
		"AbortWithStatusJSON": {func(c *gin.Context) { c.AbortWithStatusJSON(402, gin.H{"why": "card"}) }, true},
		"AbortWithError":      {func(c *gin.Context) { _ = c.AbortWithError(402, declined) }, false},
		"Error and an answer": {func(c *gin.Context) { _ = c.Error(declined); c.String(402, "no") }, true},
		"Error alone":         {func(c *gin.Context) { _ = c.Error(declined) }, false},
		"Error and Status":    {func(c *gin.Context) { _ = c.Error(declined); c.Status(402) }, false},
	} {
		for where, others := range map[string][2]layers{"alone": {}, "gzip outside": {{compression()}, nil}, "gzip inside": {nil, {compression()}}} {
			t.Run(name+"/"+where, func(t *testing.T) {
				l, runs := rig.NewLocker(t), new(rig.Counter)
				counted := func(*gin.Context) { runs.Add(1) }
				around := func(ls ...layer) rig.Server {
					return ginService(t, append(append(others[0], ls...), others[1]...), counted, c.handler)
				}
				headers := []string{key, "Accept-Encoding: gzip"}
				usual := around().Do(buy, "", headers...)
				around(lock(l.Locker)).Do(buy, "", headers...).WantLike(usual)
				srv := around(idempotent(l.Locker), lock(l.Locker))
				srv.Do(buy, "", headers...).WantLike(usual)
				if again := srv.Do(buy, "", headers...); c.stored {
					again.WantLike(usual).WantReplayed(true)
				} else {
					again.WantRefusal(410, "response_not_stored")
				}
				rig.Want(t, "runs in three services", runs.Load(), 3)
			})
		}
	}
}

func TestGinsContextCountsAsTheRequests(t *testing.T) {
	l, runs := rig.NewLocker(t), new(rig.Counter)
	srv := ginService(t, layers{idempotent(l.Locker), lock(l.Locker)}, func(c *gin.Context) {
		_, guarded := core.GuardFrom(c)
		_, keyed := middleware.IdempotencyKey(c)
		middleware.NothingHappened(c)
		err := l.Do(c, product, func(context.Context) error { return nil }, core.Wait(0))
		rig.Want(t, "Unlock", middleware.Unlock(c), nil)
		rig.Want(t, "held after it", l.Held(), "")
		c.String(200, "%v %v %v %d", guarded, keyed, err, runs.Add(1))
	})
	srv.Do(buy, "", key).Want(200, "true true <nil> 1")
	srv.Do(buy, "", key).Want(200, "true true <nil> 2")
}

func TestGinsCachedBodyIsReadForKeys(t *testing.T) {
	l := rig.NewLocker(t)
	bind := func(c *gin.Context) { rig.Want(t, "binding", c.ShouldBindBodyWithJSON(new(cart)), nil) }
	ginService(t, nil, bind, ginlock.Lock(l.Locker, middleware.WithKey("sku", sku)), bind, gin.WrapF(l.TellHeld)).
		Do(buy, `{"sku":"a"}`).Want(200, "sku:a")
}

func TestGinBindsWhatAJSONPartLocked(t *testing.T) {
	l := rig.NewLocker(t)
	srv := ginService(t, layers{lock(l.Locker, middleware.WithKey("stock", sku))}, func(c *gin.Context) {
		var bound cart
		rig.Want(t, "binding", c.ShouldBind(&bound), nil)
		c.String(200, "%s %s", l.Held(), bound.SKU)
	})
	for _, label := range []string{"", "text/plain", "Application/JSON", "application/x-www-form-urlencoded", "application/x-yaml", "application/merge-patch+json"} {
		srv.Do(buy+"?SKU=hat", `{"sku":"other","x":"&SKU=cap&"}`, "Content-Type: "+label).Want(200, "stock:other other")
	}
}

func TestGinsErrorsAreReplayedOnlyIfNothingRendersThemLater(t *testing.T) {
	declined := errors.New("declined")
	abort := func(c *gin.Context) { _ = c.AbortWithError(402, declined) }
	answer := func(c *gin.Context) { _ = c.Error(declined); c.String(402, "no") }
	appendErrors := func(c *gin.Context) {
		if c.Next(); len(c.Errors) > 0 {
			c.JSON(-1, c.Errors)
		}
	}
	quiet := gin.HandlersChain{gin.LoggerWithWriter(io.Discard), gin.Recovery()}
	for name, c := range map[string]struct {
		outside, inside gin.HandlersChain
		stored          bool
	}{
		"ErrorLogger":               {gin.HandlersChain{gin.ErrorLogger()}, gin.HandlersChain{abort}, false},
		"ErrorLogger, after a body": {gin.HandlersChain{gin.ErrorLogger()}, gin.HandlersChain{answer}, false},
		"the application's own":     {gin.HandlersChain{appendErrors}, gin.HandlersChain{abort}, false},
		"ErrorLogger after Lock":    {gin.HandlersChain{lock(rig.NewLocker(t).Locker).gin, gin.ErrorLogger()}, gin.HandlersChain{answer}, false},
		"ErrorLogger inside":        {quiet, gin.HandlersChain{gin.ErrorLogger(), abort}, true},
		"only Logger and Recovery":  {quiet, gin.HandlersChain{abort}, true},
	} {
		t.Run(name, func(t *testing.T) {
			serve := func(ours ...gin.HandlerFunc) rig.Server {
				e := gin.New()
				e.POST("/products/:id/buy", slices.Concat(c.outside, ours, c.inside)...)
				return rig.Serve(t, e)
			}
			usual, srv := serve().Do(buy, ""), serve(idempotent(rig.NewLocker(t).Locker).gin)
			srv.Do(buy, "", key).WantLike(usual)
			if again := srv.Do(buy, "", key); c.stored {
				again.WantLike(usual).WantReplayed(true)
			} else {
				rig.Want(t, "original status", again.WantRefusal(410, "response_not_stored").OriginalStatus, 402)
			}
		})
	}
}

func TestGinStreams(t *testing.T) {
	engine := func(use ...gin.HandlerFunc) http.Handler {
		e := gin.New()
		e.Use(use...).POST("/products/:id/buy", func(c *gin.Context) {
			n := 0
			c.Stream(func(w io.Writer) bool {
				n++
				_, _ = fmt.Fprint(w, n)
				return n < 3
			})
		})
		return e
	}
	l := rig.NewLocker(t)
	ours := layers{idempotent(l.Locker), lock(l.Locker, middleware.WithKey("k"))}
	for i, h := range []http.Handler{ours.wrap(engine()), engine(ours.gin()...)} {
		srv := rig.Serve(t, h)
		srv.Do(buy, "", fmt.Sprint(key, i)).Want(200, "123")
		srv.Do(buy, "", fmt.Sprint(key, i)).Want(200, "123").WantReplayed(true)
	}
}

func TestGinReplaysARequestThatWasRoutedAfresh(t *testing.T) {
	l, runs, e := rig.NewLocker(t), new(rig.Counter), gin.New()
	e.Use(idempotent(l.Locker).gin).POST("/orders", func(c *gin.Context) { c.String(201, "run %d", runs.Add(1)) })
	e.NoRoute(func(c *gin.Context) {
		c.Request.URL.Path = "/orders"
		e.HandleContext(c)
	})
	srv := rig.Serve(t, e)
	srv.Do("POST /old", "", key).Want(201, "run 1")
	srv.Do("POST /old", "", key).Want(201, "run 1").WantReplayed(true)
}
