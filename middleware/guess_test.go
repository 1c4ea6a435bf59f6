package middleware_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	chimw "github.com/go-chi/chi/v5/middleware"
	"github.com/labstack/echo/v4"
	echomw "github.com/labstack/echo/v4/middleware"
	echo5 "github.com/labstack/echo/v5"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

// mounted hides inner behind /api, where outer has to guess its keys.
func mounted(outer layer, inner http.Handler) http.Handler {
	return outer.http(muxOf("/api/", http.StripPrefix("/api", inner)))
}

func TestWaitingBehindAMountKeepsNoOtherResourceWaiting(t *testing.T) {
	for name, inner := range map[string]bool{"a second Lock": true, "no other Lock": false} {
		t.Run(name, func(t *testing.T) {
			l := rig.NewLocker(t)
			var h http.Handler = muxOf(buyRoute, http.HandlerFunc(new(rig.Counter).Serve))
			if inner {
				h = lock(l.Locker).http(h)
			}
			patient := rig.Serve(t, mounted(lock(l.Locker, middleware.WithWait(time.Hour)), h))
			hasty := rig.Serve(t, mounted(lock(l.Locker, middleware.WithWait(0)), h))
			unlock := l.Hold(t, "/api/products/42")
			waiting := patient.Start("POST /api/products/42/buy", "")
			l.AwaitWaiters(t, 1)
			rig.Want(t, "status for another product", hasty.Do("POST /api/products/43/buy", "").Status, 200)
			rig.Want(t, "status for no route", hasty.Do("POST /api/products/44/nothing", "").Status, 404)
			unlock()
			rig.Want(t, "status after the wait", (<-waiting).Status, 200)
		})
	}
}

func TestOneWaitCoversAllGuessedKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, w, began := rig.NewLocker(t), httptest.NewRecorder(), time.Now()
		time.AfterFunc(2*time.Second, l.Hold(t, "/api/products/42/buy"))
		l.Hold(t, "/api/products/42")
		mounted(lock(l.Locker, middleware.WithWait(3*time.Second)), http.NotFoundHandler()).
			ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/api/products/42/buy", nil))
		rig.Want(t, "status", w.Code, 409)
		rig.Want(t, "the wait", time.Since(began), 3*time.Second)
		rig.Want(t, "held", l.Held(), "/api/products/42")
	})
}

func TestAnInnerLockWithOtherKeysLeavesTheResourceLocked(t *testing.T) {
	l := rig.NewLocker(t)
	named := lock(l.Locker, middleware.WithKey("shop"))
	rig.Serve(t, mounted(lock(l.Locker), muxOf(buyRoute, named.http(http.HandlerFunc(l.TellHeld))))).
		Do("POST /api/products/42/buy", "").Want(200, "/api/products/42 shop")

	e := gin.New()
	e.Use(lock(l.Locker).gin, named.gin)
	e.NoRoute(func(c *gin.Context) { c.String(http.StatusCreated, l.Held()) })
	rig.Serve(t, e).Do(buy, "").Want(201, "/products /products/42 /products/42/buy shop")
}

func TestUnlockFreesGuessedKeys(t *testing.T) {
	l := rig.NewLocker(t)
	h := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		err := middleware.Unlock(r.Context())
		_, guarded := core.GuardFrom(r.Context())
		_, _ = fmt.Fprintf(w, "%v %v %v %q", err, context.Cause(r.Context()), guarded, l.Held())
	})
	for _, inner := range []http.Handler{h, lock(l.Locker).http(muxOf(buyRoute, h))} {
		rig.Serve(t, mounted(lock(l.Locker), inner)).Do("POST /api/products/42/buy", "").Want(200, `<nil> <nil> false ""`)
	}
}

func TestARouterBehindAWildcardIsAMount(t *testing.T) {
	l := rig.NewLocker(t)
	locked, h := lock(l.Locker, middleware.WithWait(0)).http, http.HandlerFunc(new(rig.Counter).Serve)
	engine, v4, v5 := gin.New(), echo.New(), newEcho5()
	engine.POST("/api/products/:id/buy", gin.WrapH(h))
	l.Hold(t, "/api/products/42")
	for _, inner := range []http.Handler{engine, v4, v5, muxOf("POST /api/products/{id}/buy", h)} {
		rig.Serve(t, chiOf(func(r chi.Router) { r.Handle("/api/*", inner) }, locked)).
			Do("POST /api/products/42/buy", "").WantRefusal(409, "lock_busy")
		rig.Serve(t, locked(muxOf("/api/{rest...}", inner))).Do("POST /api/products/42/buy", "").WantRefusal(409, "lock_busy")
	}
	v5.Any("/api/*", echo5.WrapHandler(locked(http.StripPrefix("/api", muxOf(buyRoute, h)))))
	rig.Serve(t, v5).Do("POST /api/products/42/buy", "").WantRefusal(409, "lock_busy")
}

func TestChisHandlerForOtherMethodsIsProtected(t *testing.T) {
	l, runs := rig.NewLocker(t), new(rig.Counter)
	srv := rig.Serve(t, chiOf(func(r chi.Router) {
		r.Get("/products/{id}/buy", l.TellHeld)
		r.MethodNotAllowed(runs.Serve)
	}, idempotent(l.Locker).http, lock(l.Locker, middleware.WithWait(0)).http))
	srv.Do(buy, "", key).Want(200, "run 1")
	srv.Do(buy, "", key).Want(200, "run 1")
	l.Hold(t, product)
	srv.Do(buy, "").WantRefusal(409, "lock_busy")
}

func TestAnOddPathCostsOtherRequestsNothing(t *testing.T) {
	for _, id := range []string{"..", strings.Repeat("x", core.MaxKeyLen), strings.Repeat("a%2F", 20) + "a"} {
		l, e := rig.NewLocker(t), echo.New()
		e.Pre(lock(l.Locker).echo, echomw.RemoveTrailingSlash())
		e.POST("/products/:id/buy", echo.WrapHandler(http.HandlerFunc(new(rig.Counter).Serve)))
		srv := rig.Serve(t, e)
		srv.Do("POST /products/"+id+"/buy/", "")
		rig.Want(t, "status for no route", srv.Do("POST /nowhere", "").Status, 404)
		rig.Want(t, "status with a trailing slash", srv.Do(buy+"/", "").Status, 200)
	}
}

func TestA405CostsOtherRequestsNothing(t *testing.T) {
	l := rig.NewLocker(t)
	byID := lock(l.Locker, middleware.WithKey("product", middleware.Param("id")))
	srv := rig.Serve(t, chiOf(func(r chi.Router) {
		r.Route("/products/{id}", func(r chi.Router) { r.Put("/", l.TellHeld) })
	}, byID.http, opaque))
	for _, path := range []string{"/products/42", "/products/42/", "/products/42//", "/products/42/x"} {
		srv.Do("DELETE "+path, "")
		rig.Want(t, "status for no route, after "+path, srv.Do("POST /nowhere", "").Status, 404)
	}
}

// Inlining puts this test's name into the names of the middleware that it makes.
func TestOtherMiddlewareIsNotTakenForARewrite(t *testing.T) {
	locked, e := lock(rig.NewLocker(t).Locker), echo.New()
	e.Pre(locked.echo, echomw.RemoveTrailingSlash())
	for _, router := range []http.Handler{e, chiOf(post("/orders", http.NotFoundHandler()), locked.http, chimw.SetHeader("A", "b"))} {
		rig.Want(t, "status", rig.Serve(t, router).Do("POST /nowhere", "").Status, 404)
	}
}

func TestAParameterOfTheMountIsAPossibleKey(t *testing.T) {
	l := rig.NewLocker(t)
	locked, h, engine := lock(l.Locker).http, http.HandlerFunc(l.TellHeld), gin.New()
	engine.POST("/products/:id/buy", gin.WrapH(h))
	for _, router := range []http.Handler{
		chiOf(mount("/products/{id}", opaque(chiOf(post("/buy", h)))), locked),
		chiOf(mount("/products/{id}", opaque(chiOf(post("/buy", h), locked)))),
		locked(muxOf("/products/{id}/{rest...}", engine)),
		locked(muxOf("/products/{id}/", engine)),
	} {
		rig.Serve(t, router).Do(buy, "").Want(200, "/products/42 /products/42/buy")
	}
}

func TestGuessedKeysExcludeUnderLoad(t *testing.T) {
	l := rig.NewLocker(t)
	locked := lock(l.Locker, middleware.WithWait(time.Hour))
	var sold [3]int // only the locks guard it
	h := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		id := r.PathValue("id")[0] - '0'
		before := sold[id]
		runtime.Gosched()
		sold[id] = before + 1
	})
	inner := muxOf(buyRoute, locked.http(h))
	inner.Handle("PUT /products/{id}", h)
	router := mounted(locked, inner)
	var requests sync.WaitGroup
	for i := range 300 {
		method, target := http.MethodPut, fmt.Sprint("/api/products/", i%3)
		if i%2 == 0 {
			method, target = http.MethodPost, target+"/buy"
		}
		requests.Go(func() { router.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(method, target, nil)) })
	}
	requests.Wait()
	rig.Want(t, "sold", sold, [3]int{100, 100, 100})
}

func TestLosingAGuessedKeyEndsTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var cause error
		locked := lock(rig.NewLocker(t).Locker, middleware.WithLockOptions(core.HoldFor(time.Second)))
		h := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
			cause = context.Cause(r.Context())
		})
		for _, inner := range []http.Handler{h, locked.http(muxOf(buyRoute, h))} {
			cause = nil
			mounted(locked, inner).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/api/products/42/buy", nil))
			rig.Want(t, "the cause", cause, core.ErrLost)
		}
	})
}
