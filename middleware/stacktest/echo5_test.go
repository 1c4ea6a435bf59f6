package stacktest

import (
	"errors"
	"net/http"

	echootel "github.com/labstack/echo-otel/v5"
	"github.com/labstack/echo/v5"
	echomw "github.com/labstack/echo/v5/middleware"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/echolock/v5"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
)

var echo5Native = echo5Framework("echo5", 0, adapter[echo.MiddlewareFunc]{echolock.Lock, echolock.Idempotent})

// echo5Wrapped uses httplock through echo.WrapMiddleware.
var echo5Wrapped = echo5Framework("echo5 wrapped", hidesRoute|hidesErrors, adapter[echo.MiddlewareFunc]{
	lock: func(l *core.Locker, opts ...middleware.LockOption) echo.MiddlewareFunc {
		return echo.WrapMiddleware(httplock.Lock(l, opts...))
	},
	idempotent: func(l *core.Locker, caller middleware.Part, opts ...middleware.IdempotentOption) echo.MiddlewareFunc {
		return echo.WrapMiddleware(httplock.Idempotent(l, caller, opts...))
	},
})

func echo5Framework(name string, traits trait, a adapter[echo.MiddlewareFunc]) framework[echo.MiddlewareFunc, echo.HandlerFunc] {
	f := echo5Base
	f.name, f.traits, f.adapter = name, traits, a
	return f
}

// echo5Base has all but a name and an adapter.
var echo5Base = framework[echo.MiddlewareFunc, echo.HandlerFunc]{
	route: echo5Route,
	wrap:  func(h http.HandlerFunc) echo.HandlerFunc { return echo.WrapHandler(h) },
	before: func(f func(), h echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) error {
			f()
			return h(c)
		}
	},

	stock: []stock[echo.MiddlewareFunc]{
		{name: "otel", middleware: echootel.NewMiddlewareWithConfig(echootel.Config{ServerName: "shop", TracerProvider: tracer})},
		{name: "error logger", middleware: echomw.RequestLoggerWithConfig(echomw.RequestLoggerConfig{
			LogStatus: true, HandleError: true,
			LogValuesFunc: func(*echo.Context, echomw.RequestLoggerValues) error { return nil },
		})},
		{name: "recovery", middleware: echomw.Recover()},
		{name: "cors", middleware: echomw.CORSWithConfig(echomw.CORSConfig{AllowOrigins: []string{origin}})},
		{name: "gzip", middleware: echomw.GzipWithConfig(echomw.GzipConfig{Level: 1})},
		{name: "body limit", middleware: echomw.BodyLimit(bodyLimit), traits: limitsBody},
		{name: "timeout", middleware: echomw.ContextTimeout(timeLimit), traits: hasDeadline},
	},

	layouts: []layout[echo.MiddlewareFunc, echo.HandlerFunc]{
		{name: "on a group", path: mountedPath, resource: mountedResource, route: func(_ *site, ours []echo.MiddlewareFunc, h echo.HandlerFunc) http.Handler {
			e := newEcho5()
			e.Group("/api", ours...).POST(colonPattern, h)
			return e
		}},
		{name: "under a mux", route: func(_ *site, ours []echo.MiddlewareFunc, h echo.HandlerFunc) http.Handler {
			return muxWith("/products/", echo5Route(ours, h))
		}},
		{name: "rewrite outside", path: oldPath, route: func(_ *site, ours []echo.MiddlewareFunc, h echo.HandlerFunc) http.Handler {
			e := newEcho5()
			e.Pre(echomw.Rewrite(map[string]string{"/old/*": "/products/$1"}))
			e.Use(ours...)
			e.POST(colonPattern, h)
			return e
		}},
		{name: "rewrite inside", path: oldPath, traits: hidesRoute, route: func(_ *site, ours []echo.MiddlewareFunc, h echo.HandlerFunc) http.Handler {
			e := newEcho5()
			e.Pre(append(ours, echomw.Rewrite(map[string]string{"/old/*": "/products/$1"}))...)
			e.POST(colonPattern, h)
			return e
		}},
		{name: "proxy", traits: hidesRoute, route: func(s *site, ours []echo.MiddlewareFunc, h echo.HandlerFunc) http.Handler {
			targets := []*echomw.ProxyTarget{{URL: s.upstream(echo5Route(nil, h))}}
			e := newEcho5()
			e.Use(ours...)
			e.Use(echomw.ProxyWithConfig(echomw.ProxyConfig{Balancer: echomw.NewRoundRobinBalancer(targets), Transport: proxyTransport{}}))
			return e
		}},
	},

	handlers: []handler[echo.HandlerFunc]{
		{conduct{name: "c.JSON"}, func(c *echo.Context) error { return c.JSON(http.StatusCreated, order{SKU: c.Param("id")}) }},
		{conduct{name: "c.Bind a form", payload: formPayload}, func(c *echo.Context) error {
			var o order
			if err := c.Bind(&o); err != nil {
				return err
			}
			return c.JSON(http.StatusOK, o)
		}},
		{conduct{name: "Before hook"}, func(c *echo.Context) error {
			response, err := echo.UnwrapResponse(c.Response())
			if err != nil {
				return err
			}
			response.Before(func() { response.Header().Set("X-Hook", "ran") })
			return c.NoContent(http.StatusAccepted)
		}},
		{conduct{name: "returns 402", fails: true}, func(*echo.Context) error {
			return echo.NewHTTPError(http.StatusPaymentRequired, "declined")
		}},
		{conduct{name: "returns 401", retry: rerun, fails: true}, func(*echo.Context) error { return echo.ErrUnauthorized }},
		{conduct{name: "returns a plain error", fails: true}, func(*echo.Context) error { return errDeclined }},
		{conduct{name: "answers and returns an error", retry: replay | gone}, func(c *echo.Context) error {
			return errors.Join(c.String(http.StatusPaymentRequired, "declined"), errDeclined)
		}},
		{conduct{name: "returns its context's error", needs: hasDeadline, retry: replay | gone}, func(c *echo.Context) error {
			return outlast(c.Request().Context())
		}},
	},
}

func newEcho5() *echo.Echo {
	e := echo.New()
	e.Logger = silent
	return e
}

func echo5Route(chain []echo.MiddlewareFunc, h echo.HandlerFunc) http.Handler {
	e := newEcho5()
	e.Use(chain...)
	e.POST(colonPattern, h)
	return e
}
