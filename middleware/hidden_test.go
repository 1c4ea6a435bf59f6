package middleware_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	chimw "github.com/go-chi/chi/v5/middleware"
	"github.com/labstack/echo/v4"
	echomw "github.com/labstack/echo/v4/middleware"
	echo5 "github.com/labstack/echo/v5"
	echo5mw "github.com/labstack/echo/v5/middleware"

	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

// opaque is middleware that hides what it wraps.
var opaque = rig.Before(func(http.ResponseWriter, *http.Request) {})

func muxOf(pattern string, h http.Handler) *http.ServeMux {
	mux := http.NewServeMux()
	mux.Handle(pattern, h)
	return mux
}

func chiOf(setUp func(chi.Router), use ...func(http.Handler) http.Handler) chi.Router {
	r := chi.NewRouter()
	r.Use(use...)
	setUp(r)
	return r
}

func mount(pattern string, h http.Handler) func(chi.Router) {
	return func(r chi.Router) { r.Mount(pattern, h) }
}

func post(pattern string, h http.Handler) func(chi.Router) {
	return func(r chi.Router) { r.Method(http.MethodPost, pattern, h) }
}

func TestLockProtectsRoutesBehindAMount(t *testing.T) {
	const (
		exact   = "/api/products/42"
		guessed = "/api/products /api/products/42 /api/products/42/buy"
	)
	type setUp func(locked layer, h http.Handler) http.Handler
	for name, c := range map[string]struct {
		build setUp
		held  string
	}{
		"ServeMux, StripPrefix": {func(locked layer, h http.Handler) http.Handler {
			return locked.http(muxOf("/api/", http.StripPrefix("/api", muxOf(buyRoute, h))))
		}, guessed},
		"ServeMux, StripPrefix under a wildcard": {func(locked layer, h http.Handler) http.Handler {
			return locked.http(muxOf("/api/{rest...}", http.StripPrefix("/api", muxOf(buyRoute, h))))
		}, guessed},
		"ServeMux, Lock inside the mount": {func(locked layer, h http.Handler) http.Handler {
			return muxOf("/api/", http.StripPrefix("/api", locked.http(opaque(muxOf(buyRoute, h)))))
		}, guessed},
		"ServeMux, another framework": {func(locked layer, h http.Handler) http.Handler {
			e := gin.New()
			e.POST("/api/products/:id/buy", gin.WrapH(h))
			return locked.http(muxOf("/api/", e))
		}, guessed},
		"ServeMux, a second Lock behind the mount": {func(locked layer, h http.Handler) http.Handler {
			return locked.http(muxOf("/api/", http.StripPrefix("/api", locked.http(muxOf(buyRoute, h)))))
		}, exact},
		"chi, Use on the child": {func(locked layer, h http.Handler) http.Handler {
			return chiOf(mount("/api", opaque(chiOf(post("/products/{id}/buy", h), locked.http))))
		}, guessed},
		"chi, Use on the root": {func(locked layer, h http.Handler) http.Handler {
			return chiOf(mount("/api", opaque(chiOf(post("/products/{id}/buy", h)))), locked.http)
		}, guessed},
		"chi, wrapped": {func(locked layer, h http.Handler) http.Handler {
			return locked.http(chiOf(mount("/api/", http.StripPrefix("/api", muxOf(buyRoute, h)))))
		}, guessed},
		"chi, on the route": {func(locked layer, h http.Handler) http.Handler {
			return chiOf(mount("/api", opaque(chiOf(post("/products/{id}/buy", locked.http(h))))))
		}, exact},
		"Gin, HandleContext": {func(locked layer, h http.Handler) http.Handler {
			e := gin.New()
			e.Use(locked.gin).POST("/api/products/:id/order", gin.WrapH(h))
			e.NoRoute(func(c *gin.Context) {
				c.Request.URL.Path = strings.Replace(c.Request.URL.Path, "/buy", "/order", 1)
				e.HandleContext(c)
			})
			return e
		}, exact},
		"Echo v5, WrapMiddleware": {func(locked layer, h http.Handler) http.Handler {
			e := newEcho5()
			e.POST("/api/products/:id/buy", echo5.WrapHandler(h), echo5.WrapMiddleware(locked.http))
			return e
		}, exact},
	} {
		t.Run(name, func(t *testing.T) {
			l := rig.NewLocker(t)
			srv := rig.Serve(t, c.build(lock(l.Locker, middleware.WithWait(0)), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				rig.Want(t, "the context", r.Context().Err(), nil)
				w.WriteHeader(http.StatusCreated)
				l.TellHeld(w, r)
			})))
			srv.Do("POST /api/products/%30%342/buy", "").Want(201, c.held)
			rig.Want(t, "logged", l.Logged("\n") > 0, c.held == guessed)
			l.Hold(t, exact)
			srv.Do("POST /api/products/42/buy", "").WantRefusal(409, "lock_busy")
			rig.Want(t, "status for another product", srv.Do("POST /api/products/43/buy", "").Status, 201)
		})
	}
}

func TestRoutesThatOnlyLookLikeMountsKeepTheirKeys(t *testing.T) {
	l := rig.NewLocker(t)
	locked, h := lock(l.Locker).http, http.HandlerFunc(l.TellHeld)
	for _, c := range []struct {
		router       http.Handler
		target, held string
	}{
		{locked(muxOf("/orders/", h)), "/orders/", ""},
		{locked(muxOf("/a:b/", h)), "/a:b/", ""},
		{locked(muxOf("/hooks/", lock(l.Locker, middleware.WithKey("hook")).http(h))), "/hooks/a/b", "hook"},
		{locked(muxOf("/shops/{shop}/", h)), "/shops/7/a/b", "/shops/7"},
		{chiOf(mount("/api", opaque(chiOf(post("/files/*", locked(h)))))), "/api/files/a/b", "/api/files/a/b"},
	} {
		rig.Serve(t, c.router).Do("POST "+c.target, "").Want(200, c.held)
	}
}

func TestTheRoutersOwnAnswersAreLeftAlone(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l, rs := rig.NewLocker(t), routes{"PUT /products/{id}/name": http.NotFound}
		l.Hold(t, product)
		idle := s.serve(t, layers{lock(l.Locker, middleware.WithMethods("TRACE"))}, rs)
		srv := s.serve(t, layers{idempotent(l.Locker, middleware.Required()), lock(l.Locker, middleware.WithWait(0))}, rs)
		for _, line := range []string{"POST /products/42/nothing", "DELETE /products/42/name"} {
			srv.Do(line, "").WantLike(idle.Do(line, ""))
		}
		rig.Want(t, "log lines", l.Logged("\n"), 0)
	})
}

func TestA404PassesThroughLaterMiddleware(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		if s.name == "ServeMux/whole" {
			return // the later middleware hides the mux, which is a 500 for every request
		}
		l, runs := rig.NewLocker(t), new(rig.Counter)
		rs, byID := routes{buyRoute: runs.Serve}, middleware.WithKey("product", middleware.Param("id"))
		usual := s.serve(t, layers{cors()}, rs).Do("POST /nowhere/42", "", key)
		srv := s.serve(t, layers{idempotent(l.Locker), lock(l.Locker), lock(l.Locker, byID), cors()}, rs)
		srv.Do("POST /nowhere/42", "", key).WantLike(usual)
		srv.Do(buy, "", key).Want(200, "run 1")
		rig.Want(t, "log lines", l.Logged("\n"), 0)
	})
}

func TestTheApplicationsOwn404PageStoresNothing(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		if strings.HasPrefix(s.name, "ServeMux") {
			return // there such a page is a route like any other
		}
		l, runs := rig.NewLocker(t), new(rig.Counter)
		a := newApp(layers{idempotent(l.Locker), idempotent(l.Locker), lock(l.Locker)}, routes{buyRoute: runs.Serve})
		a.NotFound = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "no such page", http.StatusNotFound) })
		srv := rig.Serve(t, s.router(a))
		srv.Do("POST /product/42/buy", "", key).Want(404, "no such page\n")
		srv.Do(buy, "", key).Want(200, "run 1")
		rig.Want(t, "log lines", l.Logged("\n"), 0)
	})
}

func TestAPathThatIsRewrittenAfterLockIsRefused(t *testing.T) {
	rules := map[string]string{"/v1/*": "/$1"}
	l, runs := rig.NewLocker(t), new(rig.Counter)
	locked, h := lock(l.Locker), http.HandlerFunc(runs.Serve)
	v4, v5 := echo.New(), newEcho5()
	v4.Pre(locked.echo, echomw.Rewrite(rules))
	v4.POST("/products/:id/buy", echo.WrapHandler(h))
	v5.Pre(locked.echo5, echo5mw.Rewrite(rules))
	v5.POST("/products/:id/buy", echo5.WrapHandler(h))
	route := post("/products/{id}/buy", h)
	for i, router := range []http.Handler{
		v4, v5,
		chiOf(route, locked.http, chimw.NoCache, chimw.PathRewrite("/v1", "")),
		locked.http(chiOf(route, chimw.PathRewrite("/v1", ""))),
	} {
		srv := rig.Serve(t, router)
		srv.Do("POST /v1/products/42/buy", "").WantRefusal(500, "misconfigured")
		srv.Do(buy, "").Want(200, fmt.Sprint("run ", i+1))
	}
	rig.Want(t, "the log has advice", l.Logged("put Lock after") > 0, true)

	put := func(r chi.Router) { r.Put("/products/{id}", l.TellHeld) }
	rig.Serve(t, chiOf(put, locked.http, chimw.URLFormat)).Do("PUT /products/42.json", "").WantRefusal(500, "misconfigured")
	rig.Serve(t, chiOf(put, chimw.URLFormat, locked.http)).Do("PUT /products/42.json", "").Want(200, product)

	// The application's own rewriting shows only once it has happened.
	l = rig.NewLocker(t)
	srv := rig.Serve(t, chiOf(route, lock(l.Locker).http, rig.Before(func(_ http.ResponseWriter, r *http.Request) {
		r.URL.Path = strings.Replace(r.URL.Path, "/goods/", "/products/", 1)
	})))
	srv.Do("POST /goods/42/buy", "").Want(200, "run 5")
	rig.Want(t, "log lines", l.Logged("ran without its lock"), 1)
	srv.Do("POST /goods/42/buy", "").WantRefusal(500, "misconfigured")
}
