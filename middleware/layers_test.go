package middleware_test

import (
	"context"
	"crypto/rand"
	"net/http"
	"slices"

	gingzip "github.com/gin-contrib/gzip"
	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	chimw "github.com/go-chi/chi/v5/middleware"
	"github.com/labstack/echo/v4"
	echomw "github.com/labstack/echo/v4/middleware"
	echo5 "github.com/labstack/echo/v5"
	echo5mw "github.com/labstack/echo/v5/middleware"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/echolock"
	echo5lock "github.com/tierlock/tierlock/echolock/v5"
	"github.com/tierlock/tierlock/ginlock"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

// A layer is one middleware, in the form of each framework.
type layer struct {
	gin   gin.HandlerFunc
	echo  echo.MiddlewareFunc
	echo5 echo5.MiddlewareFunc
	http  func(http.Handler) http.Handler
}

type layers []layer

func forms[M any](ls layers, form func(layer) M) (all []M) {
	for _, l := range ls {
		all = append(all, form(l))
	}
	return all
}

func (ls layers) gin() []gin.HandlerFunc {
	return forms(ls, func(l layer) gin.HandlerFunc { return l.gin })
}

func (ls layers) echo() []echo.MiddlewareFunc {
	return forms(ls, func(l layer) echo.MiddlewareFunc { return l.echo })
}

func (ls layers) echo5() []echo5.MiddlewareFunc {
	return forms(ls, func(l layer) echo5.MiddlewareFunc { return l.echo5 })
}

func (ls layers) http() chi.Middlewares {
	return forms(ls, func(l layer) func(http.Handler) http.Handler { return l.http })
}

func (ls layers) wrap(h http.Handler) http.Handler {
	for _, l := range slices.Backward(ls) {
		h = l.http(h)
	}
	return h
}

func lock(l *core.Locker, opts ...middleware.LockOption) layer {
	return layer{ginlock.Lock(l, opts...), echolock.Lock(l, opts...), echo5lock.Lock(l, opts...), httplock.Lock(l, opts...)}
}

func limit(l *core.Locker, n int, opts ...middleware.LockOption) layer {
	return layer{ginlock.Limit(l, n, opts...), echolock.Limit(l, n, opts...), echo5lock.Limit(l, n, opts...), httplock.Limit(l, n, opts...)}
}

func idempotentFor(l *core.Locker, caller middleware.Part, opts ...middleware.IdempotentOption) layer {
	return layer{
		ginlock.Idempotent(l, caller, opts...), echolock.Idempotent(l, caller, opts...),
		echo5lock.Idempotent(l, caller, opts...), httplock.Idempotent(l, caller, opts...),
	}
}

func idempotent(l *core.Locker, opts ...middleware.IdempotentOption) layer {
	return idempotentFor(l, middleware.Anyone(), opts...)
}

// before is middleware that calls f and then the rest of the chain.
func before(f http.HandlerFunc) layer {
	return layer{gin.WrapF(f), func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			f(c.Response(), c.Request())
			return next(c)
		}
	}, func(next echo5.HandlerFunc) echo5.HandlerFunc {
		return func(c *echo5.Context) error {
			f(c.Response(), c.Request())
			return next(c)
		}
	}, rig.Before(f)}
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
		func(next echo5.HandlerFunc) echo5.HandlerFunc {
			return func(c *echo5.Context) error {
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
		func(next echo5.HandlerFunc) echo5.HandlerFunc {
			recovering := echo5mw.RecoverWithConfig(echo5mw.RecoverConfig{DisablePrintStack: true})(next)
			return func(c *echo5.Context) error {
				err := recovering(c)
				if err != nil && echo5.StatusCode(err) == 0 {
					return c.String(http.StatusInternalServerError, "recovered: "+err.Error())
				}
				return err
			}
		},
		rig.Recovery,
	}
}

func compression() layer {
	return layer{gingzip.Gzip(gingzip.BestSpeed), echomw.GzipWithConfig(echomw.GzipConfig{Level: 1}), echo5mw.GzipWithConfig(echo5mw.GzipConfig{Level: 1}), chimw.Compress(1)}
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
	l.echo, l.echo5 = echomw.RequestID(), echo5mw.RequestID()
	return l
}
