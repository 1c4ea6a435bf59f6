package middleware_test

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	"github.com/labstack/echo/v4"
	echo5 "github.com/labstack/echo/v5"
	"go.uber.org/goleak"

	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/adaptertest"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

const (
	buyRoute = "POST /products/{id}/buy"
	buy      = "POST /products/42/buy"
	product  = "/products/42"
	key      = "Idempotency-Key: 8e03978e-40d5-43e8-bc93-6894a57f9324"
)

type cart struct {
	SKU  string   `json:"sku" form:"SKU"`
	SKUs []string `json:"skus"`
}

var (
	sku  = middleware.JSON(func(c cart) string { return c.SKU })
	skus = middleware.JSONEach(func(c cart) []string { return c.SKUs })
)

func TestEveryAdapterPassesTheSuite(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		adaptertest.Run(t, adaptertest.Harness[layer]{Lock: lock, Limit: limit, Idempotent: idempotentFor, Build: s.router})
	})
}

// routes have ServeMux patterns, which each stack spells in its own way.
type routes map[string]http.HandlerFunc

type app = adaptertest.App[layer]

// A stack is a framework and a place to put middleware in it.
type stack struct {
	name   string
	router func(app) http.Handler
}

var stacks = []stack{
	{"gin/Use", func(a app) http.Handler {
		e := newGin()
		e.Use(layers(a.Middleware).gin()...)
		return ginRoutes(e, e, nil, nil, a)
	}},
	{"gin/group", func(a app) http.Handler {
		e := newGin()
		return ginRoutes(e, e.Group("/", layers(a.Middleware).gin()...), nil, a.Middleware, a)
	}},
	{"gin/route", func(a app) http.Handler {
		e := newGin()
		return ginRoutes(e, e, a.Middleware, a.Middleware, a)
	}},
	{"echo/Use", func(a app) http.Handler {
		e := echo.New()
		e.Use(layers(a.Middleware).echo()...)
		return echoRoutes(e, e.Add, nil, a)
	}},
	{"echo/Pre", func(a app) http.Handler {
		e := echo.New()
		e.Pre(layers(a.Middleware).echo()...)
		return echoRoutes(e, e.Add, nil, a)
	}},
	{"echo/group", func(a app) http.Handler {
		e := echo.New()
		return echoRoutes(e, e.Group("", layers(a.Middleware).echo()...).Add, nil, a)
	}},
	{"echo/route", func(a app) http.Handler {
		e := echo.New()
		return echoRoutes(e, e.Add, a.Middleware, a)
	}},
	{"echo5/Use", func(a app) http.Handler {
		e := newEcho5()
		e.Use(layers(a.Middleware).echo5()...)
		return echo5Routes(e, e.Add, nil, a)
	}},
	{"echo5/Pre", func(a app) http.Handler {
		e := newEcho5()
		e.Pre(layers(a.Middleware).echo5()...)
		return echo5Routes(e, e.Add, nil, a)
	}},
	{"echo5/group", func(a app) http.Handler {
		e := newEcho5()
		return echo5Routes(e, e.Group("", layers(a.Middleware).echo5()...).Add, nil, a)
	}},
	{"echo5/route", func(a app) http.Handler {
		e := newEcho5()
		return echo5Routes(e, e.Add, a.Middleware, a)
	}},
	{"chi/Use", func(a app) http.Handler {
		r := chi.NewRouter()
		r.Use(layers(a.Middleware).http()...)
		return chiRoutes(r, r, a)
	}},
	{"chi/mounted", func(a app) http.Handler {
		r := chi.NewRouter()
		r.Route("/", func(sub chi.Router) {
			sub.Use(layers(a.Middleware).wrap)
			chiRoutes(r, sub, a)
		})
		return r
	}},
	{"chi/route", func(a app) http.Handler {
		r := chi.NewRouter()
		return chiRoutes(r, r.With(layers(a.Middleware).wrap), a)
	}},
	{"ServeMux/whole", func(a app) http.Handler { return layers(a.Middleware).wrap(muxApp(nil, a)) }},
	{"ServeMux/handler", func(a app) http.Handler { return muxApp(a.Middleware, a) }},
}

func eachStack(t *testing.T, test func(*testing.T, stack)) {
	for _, s := range stacks {
		t.Run(s.name, func(t *testing.T) { test(t, s) })
	}
}

func newApp(ls layers, rs routes) app {
	a := app{Middleware: ls}
	for pattern, h := range rs {
		method, path, _ := strings.Cut(pattern, " ")
		a.Routes = append(a.Routes, adaptertest.Route{Method: method, Path: path, Handler: h})
	}
	return a
}

func (s stack) build(ls layers, rs routes) http.Handler { return s.router(newApp(ls, rs)) }

func newGin() *gin.Engine {
	e := gin.New()
	e.HandleMethodNotAllowed = true
	return e
}

func newEcho5() *echo5.Echo {
	return echo5.NewWithConfig(echo5.Config{Logger: slog.New(slog.DiscardHandler), Router: echo5.NewRouter(echo5.RouterConfig{AllowOverwritingRoute: true})})
}

func ginRoutes(e *gin.Engine, on gin.IRoutes, onRoutes, onNotFound layers, a app) http.Handler {
	for _, route := range a.Routes {
		on.Handle(route.Method, route.Spell(":$name", "*$name"), append(onRoutes.gin(), gin.WrapH(route.Handler))...)
	}
	if a.NotFound != nil {
		e.NoRoute(append(onNotFound.gin(), gin.WrapH(a.NotFound))...)
	}
	return e
}

func echoRoutes(e *echo.Echo, add func(string, string, echo.HandlerFunc, ...echo.MiddlewareFunc) *echo.Route, ls layers, a app) http.Handler {
	for _, route := range a.Routes {
		add(route.Method, route.Spell(":$name", "*"), echo.WrapHandler(route.Handler), ls.echo()...)
	}
	if a.NotFound != nil {
		add(echo.RouteNotFound, "/*", echo.WrapHandler(a.NotFound), ls.echo()...)
	}
	return e
}

func echo5Routes(e *echo5.Echo, add func(string, string, echo5.HandlerFunc, ...echo5.MiddlewareFunc) echo5.RouteInfo, ls layers, a app) http.Handler {
	for _, route := range a.Routes {
		add(route.Method, route.Spell(":$name", "*"), echo5.WrapHandler(route.Handler), ls.echo5()...)
	}
	if a.NotFound != nil {
		add(echo5.RouteNotFound, "/*", echo5.WrapHandler(a.NotFound), ls.echo5()...)
	}
	return e
}

func chiRoutes(root http.Handler, on chi.Router, a app) http.Handler {
	for _, route := range a.Routes {
		on.Method(route.Method, route.Spell("{$name}", "*"), route.Handler)
	}
	if a.NotFound != nil {
		on.NotFound(a.NotFound.ServeHTTP)
	}
	return root
}

func muxRoutes(ls layers, rs routes) http.Handler { return muxApp(ls, newApp(nil, rs)) }

func muxApp(ls layers, a app) http.Handler {
	mux := http.NewServeMux()
	for _, route := range a.Routes {
		mux.Handle(route.Method+" "+route.Path, ls.wrap(route.Handler))
	}
	if a.NotFound != nil {
		mux.Handle("/", ls.wrap(a.NotFound))
	}
	return mux
}

func TestMain(m *testing.M) {
	gin.SetMode(gin.ReleaseMode)
	goleak.VerifyTestMain(m)
}

func (s stack) serve(t *testing.T, ls layers, rs routes, opts ...func(*httptest.Server)) rig.Server {
	return rig.Serve(t, s.build(ls, rs), opts...)
}
