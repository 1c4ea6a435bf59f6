// Package echolock is tierlock's middleware for Echo v5. Package middleware has
// the options, and says what is promised. Echo has a package of that name too,
// so import one of them under another:
//
//	echomw "github.com/labstack/echo/v5/middleware"
package echolock

import (
	"errors"
	"net/http"

	"github.com/labstack/echo/v5"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/echolock/internal/shared"
	"github.com/tierlock/tierlock/middleware"
)

// Lock lets one write at a time reach each resource. By default the resource is
// the path up to its last parameter, so PUT /products/42 and
// POST /products/42/buy take turns. It panics on a bad set-up.
func Lock(l *core.Locker, opts ...middleware.LockOption) echo.MiddlewareFunc {
	return adapt(middleware.NewLock(l, opts...))
}

// Limit lets at most n requests at a time, over all processes, reach each route or
// each key of [middleware.WithKey]. It applies to every method, and a request that
// gets no permit in time is a 429. It panics on a bad set-up.
func Limit(l *core.Locker, n int, opts ...middleware.LockOption) echo.MiddlewareFunc {
	return adapt(middleware.NewLimit(l, n, opts...))
}

// Idempotent runs the handler once for each Idempotency-Key of each caller, and
// replays its response to retries. Put it after authentication. It panics on a
// bad set-up.
//
// To store the answer to an error that the handler returns, it has Echo's
// HTTPErrorHandler render it at once. Outer middleware still gets the error,
// but can no longer change the response. The exception is an error at the
// request's deadline, which is left to time-out middleware and not replayed.
func Idempotent(l *core.Locker, caller middleware.Part, opts ...middleware.IdempotentOption) echo.MiddlewareFunc {
	return adapt(middleware.NewIdempotent(l, caller, opts...))
}

// adapt returns a method value, which has the same code in every chain.
func adapt(policy *middleware.Policy) echo.MiddlewareFunc { return wrapper{policy}.wrap }

type wrapper struct{ policy *middleware.Policy }

func (w wrapper) wrap(next echo.HandlerFunc) echo.HandlerFunc {
	if isStock(next) {
		return next
	}
	return func(c *echo.Context) error {
		if !w.policy.Covers(c.Request().Method) {
			return next(c)
		}
		a := &adapter{c: c, next: next, request: c.Request()}
		outer := c.Response()
		w.policy.Serve(a, outer, a.request)
		if a.rendered {
			// Echo will hand the error to its handler again, and not every
			// handler checks Committed before it writes.
			done := echo.NewResponse(shared.MutedWriter(outer.Header().Clone()), c.Logger())
			done.Status, done.Size, done.Committed = a.response.Status, a.response.Size, true
			c.SetResponse(done)
		}
		return a.err
	}
}

type adapter struct {
	c        *echo.Context
	next     echo.HandlerFunc
	request  *http.Request // as outer middleware has it
	params   [4]middleware.RouteParam
	response echo.Response // the handler's
	err      error
	notFound bool
	rendered bool // err is in the response already
}

func (a *adapter) Route() middleware.Route {
	route := findRoute(a.c, a.params[:0])
	a.notFound = route.NotFound
	return route
}

func (a *adapter) Value(key any) any {
	if name, ok := key.(string); ok {
		return a.c.Get(name)
	}
	return nil
}

func (a *adapter) Next(w http.ResponseWriter, r *http.Request, store bool) int {
	c, inner := a.c, &a.response
	if unprotected := r == a.request; unprotected {
		a.err = a.next(c)
		return 0
	}

	// The handler gets a Response of its own. The outer one stays uncommitted,
	// and runs its Before hooks, only when the client is really written to.
	writer := c.Response()
	outer, _ := echo.UnwrapResponse(writer) // nil behind a writer without Unwrap
	*inner = *echo.NewResponse(w, c.Logger())
	if inner.Status = http.StatusOK; outer != nil {
		inner.Status = outer.Status
	}
	c.SetResponse(inner)
	c.SetRequest(r)
	defer func() {
		c.SetRequest(shared.RequestAfter(a.request, r, c.Request()))
		c.SetResponse(writer)
		if !inner.Committed && outer != nil { // its hooks are still due, for whoever answers now
			inner.ResponseWriter = shared.MutedWriter(writer.Header())
			outer.Before(func() { inner.WriteHeader(outer.Status) })
			outer.After(func() { _, _ = inner.Write(nil) })
		}
	}()

	switch a.err = a.next(c); {
	case a.err == nil:
		return http.StatusOK
	case a.notFound && (errors.Is(a.err, echo.ErrNotFound) || errors.Is(a.err, echo.ErrMethodNotAllowed)):
		return echo.StatusCode(a.err)
	case store && !inner.Committed && !shared.TimedOut(a.request, a.err):
		c.Echo().HTTPErrorHandler(c, a.err)
	}
	a.rendered = store && inner.Committed
	return 0
}
