// Package ginlock is tierlock's middleware for Gin. Package middleware has the
// options, and says what is promised.
//
// In a handler, c itself counts as the lock's context when passed to tierlock.
// But c.Done ignores the request's context unless the engine's
// ContextWithFallback is on, so give c.Request.Context() to a database.
package ginlock

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/gin-gonic/gin"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
)

// Lock lets one write at a time reach each resource. By default the resource is
// the path up to its last parameter, so PUT /products/42 and
// POST /products/42/buy take turns. It panics on a bad set-up.
func Lock(l *core.Locker, opts ...middleware.LockOption) gin.HandlerFunc {
	return handler{middleware.NewLock(l, opts...)}.lock
}

// Limit lets at most n requests at a time, over all processes, reach each route or
// each key of [middleware.WithKey]. It applies to every method, and a request that
// gets no permit in time is a 429. It panics on a bad set-up.
func Limit(l *core.Locker, n int, opts ...middleware.LockOption) gin.HandlerFunc {
	return handler{middleware.NewLimit(l, n, opts...)}.lock
}

// Idempotent runs the handler once for each Idempotency-Key of each caller, and
// replays its response to retries. Put it after authentication. It panics on a
// bad set-up.
func Idempotent(l *core.Locker, caller middleware.Part, opts ...middleware.IdempotentOption) gin.HandlerFunc {
	return handler{middleware.NewIdempotent(l, caller, opts...)}.idempotent
}

type handler struct{ policy *middleware.Policy }

// These give each middleware a name by which it is found in a chain of handlers.
func (h handler) lock(c *gin.Context)       { h.serve(c) }
func (h handler) idempotent(c *gin.Context) { h.serve(c) }

func (h handler) serve(c *gin.Context) {
	if !h.policy.Covers(c.Request.Method) {
		return
	}
	// An earlier ShouldBindBodyWith has moved the body here.
	cached, _ := c.Get(gin.BodyBytesKey)
	if body, ok := cached.([]byte); ok {
		c.Request.Body = io.NopCloser(bytes.NewReader(body))
	}
	a := &adapter{c: c, client: clientWriter{ResponseWriter: c.Writer}}
	h.policy.Serve(a, &a.client, c.Request)
	a.finish()
}

type adapter struct {
	c       *gin.Context
	client  clientWriter
	handler handlerWriter
	params  [4]middleware.RouteParam
	ran     bool
	failed  bool // the handler has added to c.Errors
}

func (a *adapter) Route() middleware.Route {
	pattern := a.c.FullPath()
	if pattern == "" {
		return middleware.Route{NotFound: true, Certain: endsTheChain(a.c)}
	}
	route := middleware.Route{Pattern: pattern, Params: a.params[:0]}
	for _, param := range a.c.Params {
		value := param.Value
		// With UnescapePathValues off, Gin may leave the value encoded.
		if strings.Contains(value, "%") && !strings.Contains(a.c.Request.URL.Path, value) {
			if decoded, err := url.PathUnescape(value); err == nil {
				value = decoded
			}
		}
		if before, ok := strings.CutSuffix(pattern, param.Key); ok && strings.HasSuffix(before, "*") {
			value = strings.TrimPrefix(value, "/") // only Gin's catch-all has it
		}
		route.Params = append(route.Params, middleware.RouteParam{Name: param.Key, Value: value})
	}
	return route
}

func (a *adapter) Value(key any) any {
	value, _ := a.c.Get(key)
	return value
}

func (a *adapter) Next(w http.ResponseWriter, r *http.Request, _ bool) int {
	c, inner := a.c, &a.handler
	if a.ran = true; w == &a.client {
		c.Next()
		return 0
	}

	outer, request, errs := c.Writer, c.Request, len(c.Errors)
	outerContext, _ := c.Get(core.ContextKey)
	*inner = handlerWriter{ResponseWriter: outer, buffer: w, status: outer.Status(), size: -1}
	c.Writer, c.Request = inner, r
	c.Set(core.ContextKey, r.Context())
	defer func() {
		if outerContext != nil {
			c.Set(core.ContextKey, outerContext)
		} else {
			c.Delete(core.ContextKey)
		}
		if c.Request != r { // keep what inner middleware added, but not the guard's end
			request = c.Request.WithContext(context.WithoutCancel(c.Request.Context()))
		}
		c.Request = request
		// An inner gzip writer stays, as it would without tierlock, to mend its
		// headers for whoever answers now.
		if inner.Written() || c.Writer == inner {
			c.Writer = outer
		}
		inner.detach()
	}()

	c.Next()
	if a.failed = len(c.Errors) > errs; a.failed {
		return 0
	}
	// HandleContext drops every wrapper. Ask the outer writer only then, since
	// time-out middleware may be using it in another goroutine.
	if !inner.Written() && c.Writer != inner && outer.Written() {
		return 0
	}
	return inner.status
}

// Partial reports whether outer middleware may yet render the handler's errors
// into a response that has begun, as after AbortWithError.
func (a *adapter) Partial() bool {
	return a.failed && rendersErrors(a.c, a.handler.size > 0)
}

// Preset keeps an error that no middleware answers from looking like a success.
func (a *adapter) Preset(status int) bool {
	if a.failed {
		a.c.Status(status)
	}
	return a.failed
}

// finish ends a response that has a status and no body, with the call that the
// handler made. Any other call could reach the client past time-out middleware.
func (a *adapter) finish() {
	if !a.ran {
		a.c.Abort()
	}
	switch w := &a.client; {
	case !w.pending:
	case a.handler.forced, !a.ran && a.c.Request.Context().Err() == nil:
		w.WriteHeaderNow()
	case a.ran:
		_, _ = w.Write(nil)
	}
}
