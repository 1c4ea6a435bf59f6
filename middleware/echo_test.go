package middleware_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/labstack/echo/v4"
	echomw "github.com/labstack/echo/v4/middleware"
	echo5 "github.com/labstack/echo/v5"
	echo5mw "github.com/labstack/echo/v5/middleware"

	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

// An echoContext is what the contexts of Echo v4 and v5 have in common.
type echoContext interface {
	Request() *http.Request
	JSON(status int, body any) error
	NoContent(status int) error
	Redirect(status int, url string) error
}

// An echoService is one route, in either version.
type echoService struct {
	use     layers
	handler func(echoContext) error
	// customErrors installs an error handler that does not check Committed, so
	// that a second call would write twice.
	customErrors bool
	seen         func(error) // gets the error that comes out of use
}

type echoVersion struct {
	build     func(echoService) http.Handler
	httpError func(status int, message string) error
	hook      func(echoContext) // sets a header just before the response is written
	bridge    func(layer) layer // uses the net/http form through WrapMiddleware
}

var echoVersions = map[string]echoVersion{
	"v4": {
		build: func(s echoService) http.Handler {
			e := echo.New()
			if s.customErrors {
				e.HTTPErrorHandler = func(err error, c echo.Context) { _ = c.String(http.StatusTeapot, "custom: "+err.Error()) }
			}
			e.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
				return func(c echo.Context) error { return s.see(next(c)) }
			})
			e.Use(s.use.echo()...)
			e.POST("/products/:id/buy", func(c echo.Context) error { return s.handler(c) })
			return e
		},
		httpError: func(status int, message string) error { return echo.NewHTTPError(status, message) },
		hook: func(c echoContext) {
			w := c.(echo.Context).Response()
			w.Before(func() { w.Header().Set("X-Hook", "1") })
		},
		bridge: func(l layer) layer { return layer{echo: echo.WrapMiddleware(l.http)} },
	},
	"v5": {
		build: func(s echoService) http.Handler {
			e := newEcho5()
			if s.customErrors {
				e.HTTPErrorHandler = func(c *echo5.Context, err error) { _ = c.String(http.StatusTeapot, "custom: "+err.Error()) }
			}
			e.Use(func(next echo5.HandlerFunc) echo5.HandlerFunc {
				return func(c *echo5.Context) error { return s.see(next(c)) }
			})
			e.Use(s.use.echo5()...)
			e.POST("/products/:id/buy", func(c *echo5.Context) error { return s.handler(c) })
			return e
		},
		httpError: func(status int, message string) error { return echo5.NewHTTPError(status, message) },
		hook: func(c echoContext) {
			w, _ := echo5.UnwrapResponse(c.(*echo5.Context).Response())
			w.Before(func() { w.Header().Set("X-Hook", "1") })
		},
		bridge: func(l layer) layer { return layer{echo5: echo5.WrapMiddleware(l.http)} },
	},
}

func (s echoService) see(err error) error {
	if s.seen != nil {
		s.seen(err)
	}
	return err
}

func eachEcho(t *testing.T, test func(*testing.T, echoVersion)) {
	for name, v := range echoVersions {
		t.Run(name, func(t *testing.T) { test(t, v) })
	}
}

func TestEchosWaysToAnswer(t *testing.T) {
	eachEcho(t, func(t *testing.T, v echoVersion) {
		declined := errors.New("declined")
		for name, handler := range map[string]func(echoContext) error{
			"JSON":          func(c echoContext) error { return c.JSON(201, map[string]int{"id": 1}) },
			"NoContent":     func(c echoContext) error { return c.NoContent(204) },
			"Redirect":      func(c echoContext) error { return c.Redirect(303, "/orders/1") },
			"nothing":       func(echoContext) error { return nil },
			"HTTPError":     func(echoContext) error { return v.httpError(402, "no funds") },
			"plain error":   func(echoContext) error { return declined },
			"a Before hook": func(c echoContext) error { v.hook(c); return declined },
		} {
			for rendering, custom := range map[string]bool{"default": false, "custom": true} {
				for where, others := range map[string][2]layers{"alone": {}, "gzip outside": {{compression()}, nil}, "gzip inside": {nil, {compression()}}} {
					t.Run(fmt.Sprint(name, "/", rendering, "/", where), func(t *testing.T) {
						l, runs, seen := rig.NewLocker(t), new(rig.Counter), make(chan string, 4)
						around := func(ls ...layer) rig.Server {
							return rig.Serve(t, v.build(echoService{
								use: slices.Concat(others[0], ls, others[1]), customErrors: custom,
								seen:    func(err error) { seen <- fmt.Sprint(err) },
								handler: func(c echoContext) error { runs.Add(1); return handler(c) },
							}))
						}
						headers := []string{key, "Accept-Encoding: gzip"}
						usual, usualError := around().Do(buy, "", headers...), <-seen
						around(lock(l.Locker)).Do(buy, "", headers...).WantLike(usual)
						rig.Want(t, "the error outside Lock", <-seen, usualError)

						// An error that is rendered early passes through outer gzip.
						srv := around(idempotent(l.Locker), lock(l.Locker))
						srv.Do(buy, "", headers...).WantLike(usual, "Content-Encoding")
						rig.Want(t, "the error outside Idempotent", <-seen, usualError)
						srv.Do(buy, "", headers...).WantLike(usual, "Content-Encoding").WantReplayed(true)
						rig.Want(t, "runs in three services", runs.Load(), 3)
					})
				}
			}
		}
	})
}

func TestAnErrorThatWrapMiddlewareHidesIsNotReplayedAsSuccess(t *testing.T) {
	eachEcho(t, func(t *testing.T, v echoVersion) {
		l := rig.NewLocker(t)
		once, locked := idempotent(l.Locker), lock(l.Locker, middleware.WithKey("k"))
		for i, ls := range []layers{{once}, {once, locked}, {locked, once}, {once, cors()}} {
			srv := rig.Serve(t, v.build(echoService{
				use:     layers{v.bridge(layer{http: ls.wrap})},
				handler: func(echoContext) error { return v.httpError(402, "no funds") },
			}))
			srv.Do(buy, "", fmt.Sprint(key, i)).Want(402, `{"message":"no funds"}`+"\n")
			srv.Do(buy, "", fmt.Sprint(key, i)).WantRefusal(410, "response_not_stored")
		}
	})
}

func TestEchosContextTimeoutChoosesTheAnswerAtADeadline(t *testing.T) {
	eachEcho(t, func(t *testing.T, v echoVersion) {
		rig.UntilItRuns(t, func(limit time.Duration) bool {
			l, runs := rig.NewLocker(t), new(rig.Counter)
			serve := func(ls ...layer) rig.Server {
				return rig.Serve(t, v.build(echoService{use: ls, handler: func(c echoContext) error {
					runs.Add(1)
					<-c.Request().Context().Done()
					return c.Request().Context().Err()
				}}))
			}
			timeout := layer{echo: echomw.ContextTimeout(limit), echo5: echo5mw.ContextTimeout(limit)}
			first := serve(timeout, idempotent(l.Locker), lock(l.Locker)).Do(buy, "", key)
			if runs.Load() == 0 {
				return false
			}
			first.Want(503, `{"message":"Service Unavailable"}`+"\n")
			serve(idempotent(l.Locker)).Do(buy, "", key).WantRefusal(410, "response_not_stored")
			return true
		})
	})
}

func TestEchosProxyIsProtected(t *testing.T) {
	eachEcho(t, func(t *testing.T, v echoVersion) {
		l, runs := rig.NewLocker(t), new(rig.Counter)
		target, _ := url.Parse(rig.Serve(t, http.HandlerFunc(runs.Serve)).URL)
		proxy := layer{
			echo:  echomw.Proxy(echomw.NewRoundRobinBalancer([]*echomw.ProxyTarget{{URL: target}})),
			echo5: echo5mw.Proxy(echo5mw.NewRoundRobinBalancer([]*echo5mw.ProxyTarget{{URL: target}})),
		}
		srv := rig.Serve(t, v.build(echoService{use: layers{idempotent(l.Locker, middleware.Required()), lock(l.Locker, middleware.WithWait(0)), proxy}}))
		srv.Do("POST /carts/7/pay", "", key).Want(200, "run 1")
		srv.Do("POST /carts/7/pay", "", key).Want(200, "run 1").WantReplayed(true)
		srv.Do("POST /carts/7/pay", "").WantRefusal(400, "missing_idempotency_key")
		l.Hold(t, "/carts/7")
		srv.Do("POST /carts/7/pay", "", key+"2").WantRefusal(409, "lock_busy")
	})
}

func TestEchosBodyLimitIsA413(t *testing.T) {
	eachEcho(t, func(t *testing.T, v echoVersion) {
		limit := layer{echo: echomw.BodyLimit("4B"), echo5: echo5mw.BodyLimit(4)}
		srv := rig.Serve(t, v.build(echoService{use: layers{limit, idempotent(rig.NewLocker(t).Locker)}}))
		srv.Send(srv.Request(t.Context(), buy, struct{ io.Reader }{strings.NewReader("too long")}, key)).WantRefusal(413, "body_too_large")
	})
}

func TestEchoV5DecodesParametersOnceWhateverItsRouterDoes(t *testing.T) {
	for _, config := range []echo5.RouterConfig{{}, {UnescapePathParamValues: true}, {UseEscapedPathForMatching: true}} {
		l, e := rig.NewLocker(t), echo5.NewWithConfig(echo5.Config{Router: echo5.NewRouter(config)})
		e.POST("/:a/:b", echo5.WrapHandler(http.HandlerFunc(l.TellHeld)), lock(l.Locker).echo5)
		srv := rig.Serve(t, e)
		for _, path := range []string{"/x/%2561", "/%61/%2561", "/%2561/%61", "/%61/b"} {
			srv.Do("POST "+path, "").Want(200, middleware.ResourceKey(path))
		}
	}
}
