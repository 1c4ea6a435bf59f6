package middleware_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	gingzip "github.com/gin-contrib/gzip"
	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	chimw "github.com/go-chi/chi/v5/middleware"
	"github.com/labstack/echo/v4"
	echomw "github.com/labstack/echo/v4/middleware"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/echolock"
	"github.com/tierlock/tierlock/ginlock"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
)

// routes have ServeMux patterns, which each stack spells in its own way.
type routes map[string]http.HandlerFunc

// A layer is one middleware, in the form of each framework.
type layer struct {
	gin  gin.HandlerFunc
	echo echo.MiddlewareFunc
	http func(http.Handler) http.Handler
}

type layers []layer

// A stack is a framework and a place to put middleware in it.
type stack struct {
	name  string
	build func(layers, routes) http.Handler
}

var stacks = []stack{
	{"gin/Use", func(ls layers, rs routes) http.Handler {
		e := newGin()
		return ginRoutes(e, e.Use(ls.gin()...), nil, rs)
	}},
	{"gin/group", func(ls layers, rs routes) http.Handler {
		e := newGin()
		return ginRoutes(e, e.Group("/", ls.gin()...), nil, rs)
	}},
	{"gin/route", func(ls layers, rs routes) http.Handler {
		e := newGin()
		return ginRoutes(e, e, ls, rs)
	}},
	{"echo/Use", func(ls layers, rs routes) http.Handler {
		e := echo.New()
		e.Use(ls.echo()...)
		return echoRoutes(e, e.Add, nil, rs)
	}},
	{"echo/Pre", func(ls layers, rs routes) http.Handler {
		e := echo.New()
		e.Pre(ls.echo()...)
		return echoRoutes(e, e.Add, nil, rs)
	}},
	{"echo/group", func(ls layers, rs routes) http.Handler {
		e := echo.New()
		return echoRoutes(e, e.Group("", ls.echo()...).Add, nil, rs)
	}},
	{"echo/route", func(ls layers, rs routes) http.Handler {
		e := echo.New()
		return echoRoutes(e, e.Add, ls, rs)
	}},
	{"chi/Use", func(ls layers, rs routes) http.Handler {
		r := chi.NewRouter()
		r.Use(ls.wrap)
		return chiRoutes(r, r, rs)
	}},
	{"chi/mounted", func(ls layers, rs routes) http.Handler {
		r := chi.NewRouter()
		r.Route("/", func(sub chi.Router) {
			sub.Use(ls.wrap)
			chiRoutes(r, sub, rs)
		})
		return r
	}},
	{"chi/route", func(ls layers, rs routes) http.Handler {
		r := chi.NewRouter()
		return chiRoutes(r, r.With(ls.wrap), rs)
	}},
	{"ServeMux/whole", func(ls layers, rs routes) http.Handler { return ls.wrap(muxRoutes(nil, rs)) }},
	{"ServeMux/handler", muxRoutes},
}

func eachStack(t *testing.T, test func(*testing.T, stack)) {
	for _, s := range stacks {
		t.Run(s.name, func(t *testing.T) { test(t, s) })
	}
}

func (s stack) is(framework string) bool { return strings.HasPrefix(s.name, framework) }

func newGin() *gin.Engine {
	e := gin.New()
	e.HandleMethodNotAllowed = true
	return e
}

var (
	wildcard = regexp.MustCompile(`\{(\w+)\.\.\.\}`)
	param    = regexp.MustCompile(`\{(\w+)\}`)
)

func spell(pattern, paramAs, wildcardAs string) (method, path string) {
	method, path, _ = strings.Cut(pattern, " ")
	return method, param.ReplaceAllString(wildcard.ReplaceAllString(path, wildcardAs), paramAs)
}

func ginRoutes(e *gin.Engine, on gin.IRoutes, ls layers, rs routes) http.Handler {
	for pattern, h := range rs {
		method, path := spell(pattern, ":$1", "*$1")
		on.Handle(method, path, append(ls.gin(), gin.WrapF(h))...)
	}
	return e
}

func echoRoutes(e *echo.Echo, add func(string, string, echo.HandlerFunc, ...echo.MiddlewareFunc) *echo.Route, ls layers, rs routes) http.Handler {
	for pattern, h := range rs {
		method, path := spell(pattern, ":$1", "*")
		add(method, path, echo.WrapHandler(h), ls.echo()...)
	}
	return e
}

func chiRoutes(root http.Handler, on chi.Router, rs routes) http.Handler {
	for pattern, h := range rs {
		method, path := spell(pattern, "{$1}", "*")
		on.Method(method, path, h)
	}
	return root
}

func muxRoutes(ls layers, rs routes) http.Handler {
	mux := http.NewServeMux()
	for pattern, h := range rs {
		mux.Handle(pattern, ls.wrap(h))
	}
	return mux
}

func (ls layers) gin() (all []gin.HandlerFunc) {
	for _, l := range ls {
		all = append(all, l.gin)
	}
	return all
}

func (ls layers) echo() (all []echo.MiddlewareFunc) {
	for _, l := range ls {
		all = append(all, l.echo)
	}
	return all
}

func (ls layers) wrap(h http.Handler) http.Handler {
	for _, l := range slices.Backward(ls) {
		h = l.http(h)
	}
	return h
}

func lock(l *core.Locker, opts ...middleware.LockOption) layer {
	return layer{ginlock.Lock(l, opts...), echolock.Lock(l, opts...), httplock.Lock(l, opts...)}
}

func idempotentFor(l *core.Locker, caller middleware.Part, opts ...middleware.IdempotentOption) layer {
	return layer{ginlock.Idempotent(l, caller, opts...), echolock.Idempotent(l, caller, opts...), httplock.Idempotent(l, caller, opts...)}
}

func idempotent(l *core.Locker, opts ...middleware.IdempotentOption) layer {
	return idempotentFor(l, middleware.Anyone(), opts...)
}

// before is middleware that calls f and then the rest of the chain.
func before(f http.HandlerFunc) layer {
	wrap := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			f(w, r)
			next.ServeHTTP(w, r)
		})
	}
	return layer{gin.WrapF(f), func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			f(c.Response(), c.Request())
			return next(c)
		}
	}, wrap}
}

// store keeps a value under "user" as each framework's authentication would.
func store[T any](read func(*http.Request) (T, bool)) layer {
	return layer{
		func(c *gin.Context) {
			if v, ok := read(c.Request); ok {
				c.Set("user", v)
			}
		},
		func(next echo.HandlerFunc) echo.HandlerFunc {
			return func(c echo.Context) error {
				if v, ok := read(c.Request()); ok {
					c.Set("user", v)
				}
				return next(c)
			}
		},
		func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if v, ok := read(r); ok {
					r = r.WithContext(context.WithValue(r.Context(), "user", v)) //nolint:staticcheck // the key that c.Set uses
				}
				next.ServeHTTP(w, r)
			})
		},
	}
}

// recovery answers a panic with a 500 that has its value.
func recovery() layer {
	return layer{
		gin.CustomRecoveryWithWriter(nil, func(c *gin.Context, v any) {
			c.String(http.StatusInternalServerError, "recovered: %v", v)
			c.Abort()
		}),
		echomw.RecoverWithConfig(echomw.RecoverConfig{LogErrorFunc: func(c echo.Context, err error, _ []byte) error {
			return c.String(http.StatusInternalServerError, "recovered: "+err.Error())
		}}),
		func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				defer func() {
					if v := recover(); v != nil {
						w.WriteHeader(http.StatusInternalServerError)
						_, _ = fmt.Fprintf(w, "recovered: %v", v)
					}
				}()
				next.ServeHTTP(w, r)
			})
		},
	}
}

func compression() layer {
	return layer{gingzip.Gzip(gingzip.BestSpeed), echomw.GzipWithConfig(echomw.GzipConfig{Level: 1}), chimw.Compress(1)}
}

func cors() layer {
	l := before(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Add("Vary", "Origin")
		w.Header().Set("Access-Control-Allow-Origin", r.Header.Get("Origin"))
	})
	l.echo = echomw.CORSWithConfig(echomw.CORSConfig{AllowOriginFunc: func(string) (bool, error) { return true, nil }})
	return l
}

func requestID() layer {
	l := before(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("X-Request-Id", rand.Text()) })
	l.echo = echomw.RequestID()
	return l
}
