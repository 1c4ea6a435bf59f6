// Package echolock is tierlock's middleware for Echo v4. For v5, import
// echolock/v5. Package middleware has the options, and says what is promised.
// Echo has a package of that name too, so import one of them under another:
//
//	echomw "github.com/labstack/echo/v4/middleware"
package echolock

import (
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/labstack/echo/v4"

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
func adapt(policy *middleware.Policy) echo.MiddlewareFunc { return (&wrapper{policy: policy}).wrap }

type wrapper struct {
	policy *middleware.Policy
	routes routeTable
}

// Echo calls wrap for every request.
func (w *wrapper) wrap(next echo.HandlerFunc) echo.HandlerFunc {
	if isStock(next) {
		return next
	}
	return func(c echo.Context) error {
		if !w.policy.Covers(c.Request().Method) {
			return next(c)
		}
		a := &adapter{c: c, next: next, routes: &w.routes}
		outer := c.Response()
		w.policy.Serve(a, clientWriter{outer}, c.Request())
		if a.rendered {
			// Echo will hand the error to its handler again, and not every
			// handler checks Committed before it writes.
			done := echo.NewResponse(shared.MutedWriter(outer.Header().Clone()), c.Echo())
			done.Status, done.Size, done.Committed = outer.Status, outer.Size, true
			c.SetResponse(done)
		}
		return a.err
	}
}

type adapter struct {
	c        echo.Context
	next     echo.HandlerFunc
	routes   *routeTable
	params   [4]middleware.RouteParam
	response echo.Response // the handler's
	err      error
	notFound bool
	rendered bool // err is in the response already
}

func (a *adapter) Route() middleware.Route {
	route := a.routes.find(a.c, a.params[:0])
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
	if _, unprotected := w.(clientWriter); unprotected {
		a.err = a.next(c)
		return 0
	}

	// The handler gets a Response of its own. The outer one stays uncommitted,
	// and runs its Before hooks, only when the client is really written to.
	outer, request := c.Response(), c.Request()
	*inner = *echo.NewResponse(w, c.Echo())
	inner.Status = outer.Status
	if c.Path() == "" {
		// After Pre, Echo routes by the request that the server made, so a later
		// rewrite counts only if it is made there.
		defer restoreRequest(request.Context(), request, request.Body, request.Header)
		*request, r = *r, request
	}
	c.SetResponse(inner)
	c.SetRequest(r)
	defer func() {
		c.SetRequest(shared.RequestAfter(request, r, c.Request()))
		c.SetResponse(outer)
		if !inner.Committed { // its hooks are still due, for whoever answers now
			inner.Writer = shared.MutedWriter(outer.Header())
			outer.Before(func() { inner.WriteHeader(outer.Status) })
			outer.After(func() { _, _ = inner.Write(nil) })
		}
	}()

	switch a.err = a.next(c); {
	case a.err == nil:
		return http.StatusOK
	case a.notFound && errors.Is(a.err, echo.ErrNotFound):
		return http.StatusNotFound
	case a.notFound && errors.Is(a.err, echo.ErrMethodNotAllowed):
		return http.StatusMethodNotAllowed
	case store && !c.Response().Committed && !shared.TimedOut(request, a.err):
		c.Error(a.err)
	}
	a.rendered = store && inner.Committed
	return 0
}

// restoreRequest gives r back what the policy replaces in its copy of a request.
func restoreRequest(ctx context.Context, r *http.Request, body io.ReadCloser, header http.Header) {
	*r = *r.WithContext(ctx)
	r.Body, r.Header = body, header
}

// A clientWriter keeps Echo from taking a status such as 103 for the final one.
type clientWriter struct{ *echo.Response }

func (w clientWriter) WriteHeader(status int) {
	if status < http.StatusOK && status != http.StatusSwitchingProtocols {
		w.Writer.WriteHeader(status)
	} else {
		w.Response.WriteHeader(status)
	}
}
