package middleware_test

import (
	"context"
	"errors"
	"net/http"
	"testing"

	"github.com/gin-gonic/gin"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/ginlock"
	"github.com/tierlock/tierlock/middleware"
)

func ginService(t *testing.T, ls layers, handlers ...gin.HandlerFunc) server {
	e := gin.New()
	e.Use(func(c *gin.Context) { // renders errors, as services commonly do
		if c.Next(); len(c.Errors) > 0 && !c.Writer.Written() {
			c.String(http.StatusBadGateway, "outer: %v", c.Errors.Last())
		}
	})
	e.Use(ls.gin()...).POST("/products/:id/buy", handlers...)
	return serve(t, e)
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
		"AbortWithError":      {func(c *gin.Context) { _ = c.AbortWithError(402, declined) }, true},
		"Error and an answer": {func(c *gin.Context) { _ = c.Error(declined); c.String(402, "no") }, true},
		"Error alone":         {func(c *gin.Context) { _ = c.Error(declined) }, false},
		"Error and Status":    {func(c *gin.Context) { _ = c.Error(declined); c.Status(402) }, false},
	} {
		for where, others := range map[string][2]layers{"alone": {}, "gzip outside": {{compression()}, nil}, "gzip inside": {nil, {compression()}}} {
			t.Run(name+"/"+where, func(t *testing.T) {
				l, runs := newLocker(t), new(counter)
				counted := func(*gin.Context) { runs.Add(1) }
				around := func(ls ...layer) server {
					return ginService(t, append(append(others[0], ls...), others[1]...), counted, c.handler)
				}
				headers := []string{key, "Accept-Encoding: gzip"}
				usual := around().do(buy, "", headers...)
				around(lock(l.Locker)).do(buy, "", headers...).wantLike(usual)
				srv := around(idempotent(l.Locker), lock(l.Locker))
				srv.do(buy, "", headers...).wantLike(usual)
				if again := srv.do(buy, "", headers...); c.stored {
					again.wantLike(usual).wantReplayed(true)
				} else {
					again.wantRefusal(410, "response_not_stored")
				}
				want(t, "runs in three services", runs.Load(), 3)
			})
		}
	}
}

func TestGinsContextCountsAsTheRequests(t *testing.T) {
	l, runs := newLocker(t), new(counter)
	srv := ginService(t, layers{idempotent(l.Locker), lock(l.Locker)}, func(c *gin.Context) {
		_, guarded := core.GuardFrom(c)
		_, keyed := middleware.IdempotencyKey(c)
		middleware.NothingHappened(c)
		err := l.Do(c, product, func(context.Context) error { return nil }, core.Wait(0))
		c.String(200, "%v %v %v %d", guarded, keyed, err, runs.Add(1))
	})
	srv.do(buy, "", key).want(200, "true true <nil> 1")
	srv.do(buy, "", key).want(200, "true true <nil> 2")
}

func TestGinsCachedBodyIsReadForKeys(t *testing.T) {
	l := newLocker(t)
	bind := func(c *gin.Context) { want(t, "binding", c.ShouldBindBodyWithJSON(new(cart)), nil) }
	ginService(t, nil, bind, ginlock.Lock(l.Locker, middleware.WithKey("sku", sku)), bind, gin.WrapF(l.tellHeld)).
		do(buy, `{"sku":"a"}`).want(200, "sku:a")
}
