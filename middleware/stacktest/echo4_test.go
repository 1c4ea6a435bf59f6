package stacktest

import (
	"errors"
	"io"
	"net/http"
	"strconv"

	"github.com/labstack/echo/v4"
	echomw "github.com/labstack/echo/v4/middleware"
	"go.opentelemetry.io/contrib/instrumentation/github.com/labstack/echo/otelecho"

	"github.com/tierlock/tierlock/echolock"
)

var echo4Framework = framework[echo.MiddlewareFunc, echo.HandlerFunc]{
	name:    "echo4",
	adapter: adapter[echo.MiddlewareFunc]{echolock.Lock, echolock.Idempotent},
	route:   echo4Route,
	wrap:    func(h http.HandlerFunc) echo.HandlerFunc { return echo.WrapHandler(h) },
	before: func(f func(), h echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			f()
			return h(c)
		}
	},

	stock: []stock[echo.MiddlewareFunc]{
		{name: "otel", middleware: otelecho.Middleware("shop", otelecho.WithTracerProvider(tracer))},
		{name: "error logger", middleware: echomw.RequestLoggerWithConfig(echomw.RequestLoggerConfig{
			LogStatus: true, LogError: true, HandleError: true,
			LogValuesFunc: func(echo.Context, echomw.RequestLoggerValues) error { return nil },
		})},
		{name: "recovery", middleware: echomw.Recover()},
		{name: "cors", middleware: echomw.CORSWithConfig(echomw.CORSConfig{AllowOrigins: []string{origin}})},
		{name: "gzip", middleware: echomw.GzipWithConfig(echomw.GzipConfig{Level: 1}), traits: garbles103},
		{name: "body limit", middleware: echomw.BodyLimit(strconv.Itoa(bodyLimit)), traits: limitsBody},
		{name: "timeout", middleware: echomw.ContextTimeout(timeLimit), traits: hasDeadline},
	},

	layouts: []layout[echo.MiddlewareFunc, echo.HandlerFunc]{
		{name: "on a group", path: mountedPath, resource: mountedResource, route: func(_ *site, ours []echo.MiddlewareFunc, h echo.HandlerFunc) http.Handler {
			e := newEcho4()
			e.Group("/api", ours...).POST(colonPattern, h)
			return e
		}},
		{name: "mounted on a mux", path: mountedPath, route: func(_ *site, ours []echo.MiddlewareFunc, h echo.HandlerFunc) http.Handler {
			return mounted(echo4Route(ours, h))
		}},
		{name: "rewrite outside", path: oldPath, route: func(_ *site, ours []echo.MiddlewareFunc, h echo.HandlerFunc) http.Handler {
			e := newEcho4()
			e.Pre(echomw.Rewrite(map[string]string{"/old/*": "/products/$1"}))
			e.Use(ours...)
			e.POST(colonPattern, h)
			return e
		}},
		{name: "rewrite inside", path: oldPath, traits: hidesRoute, route: func(_ *site, ours []echo.MiddlewareFunc, h echo.HandlerFunc) http.Handler {
			e := newEcho4()
			e.Pre(append(ours, echomw.Rewrite(map[string]string{"/old/*": "/products/$1"}))...)
			e.POST(colonPattern, h)
			return e
		}},
		{name: "proxy", traits: hidesRoute, route: func(s *site, ours []echo.MiddlewareFunc, h echo.HandlerFunc) http.Handler {
			targets := []*echomw.ProxyTarget{{URL: s.upstream(echo4Route(nil, h))}}
			e := newEcho4()
			e.Use(ours...)
			e.Use(echomw.ProxyWithConfig(echomw.ProxyConfig{Balancer: echomw.NewRoundRobinBalancer(targets), Transport: proxyTransport{}}))
			return e
		}},
	},

	handlers: []handler[echo.HandlerFunc]{
		{conduct{name: "c.JSON"}, func(c echo.Context) error { return c.JSON(http.StatusCreated, order{SKU: c.Param("id")}) }},
		{conduct{name: "c.Bind a form", payload: formPayload}, func(c echo.Context) error {
			var o order
			if err := c.Bind(&o); err != nil {
				return err
			}
			return c.JSON(http.StatusOK, o)
		}},
		{conduct{name: "Before hook"}, func(c echo.Context) error {
			response := c.Response()
			response.Before(func() { response.Header().Set("X-Hook", "ran") })
			return c.NoContent(http.StatusAccepted)
		}},
		{conduct{name: "returns 402", fails: true}, func(echo.Context) error {
			return echo.NewHTTPError(http.StatusPaymentRequired, "declined")
		}},
		{conduct{name: "returns 401", retry: rerun, fails: true}, func(echo.Context) error { return echo.ErrUnauthorized }},
		{conduct{name: "returns a plain error", fails: true}, func(echo.Context) error { return errDeclined }},
		{conduct{name: "answers and returns an error", retry: replay | gone}, func(c echo.Context) error {
			return errors.Join(c.String(http.StatusPaymentRequired, "declined"), errDeclined)
		}},
		{conduct{name: "returns its context's error", needs: hasDeadline, retry: replay | gone}, func(c echo.Context) error {
			return outlast(c.Request().Context())
		}},
		{conduct{name: "c.Error"}, func(c echo.Context) error {
			c.Error(errDeclined)
			return nil
		}},
	},
}

func newEcho4() *echo.Echo {
	e := echo.New()
	e.Logger.SetOutput(io.Discard)
	return e
}

func echo4Route(chain []echo.MiddlewareFunc, h echo.HandlerFunc) http.Handler {
	e := newEcho4()
	e.Use(chain...)
	e.POST(colonPattern, h)
	return e
}
