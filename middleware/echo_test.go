package middleware_test

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/labstack/echo/v4"
)

func TestEchosWaysToAnswer(t *testing.T) {
	declined := errors.New("declined")
	handlers := map[string]echo.HandlerFunc{
		"JSON":        func(c echo.Context) error { return c.JSON(201, map[string]int{"id": 1}) },
		"NoContent":   func(c echo.Context) error { return c.NoContent(204) },
		"Redirect":    func(c echo.Context) error { return c.Redirect(303, "/orders/1") },
		"nothing":     func(echo.Context) error { return nil },
		"HTTPError":   func(echo.Context) error { return echo.NewHTTPError(402, "no funds") },
		"plain error": func(echo.Context) error { return declined },
		"a Before hook": func(c echo.Context) error {
			c.Response().Before(func() { c.Response().Header().Set("X-Hook", "1") })
			return declined
		},
	}
	errorHandlers := map[string]echo.HTTPErrorHandler{
		"default": nil,
		// It does not check Committed, so a second call would write twice.
		"custom": func(err error, c echo.Context) { _ = c.String(http.StatusTeapot, "custom: "+err.Error()) },
	}
	for name, handler := range handlers {
		for rendering, errorHandler := range errorHandlers {
			for where, others := range map[string][2]layers{"alone": {}, "gzip outside": {{compression()}, nil}, "gzip inside": {nil, {compression()}}} {
				t.Run(fmt.Sprint(name, "/", rendering, "/", where), func(t *testing.T) {
					l, runs, seen := newLocker(t), new(counter), make(chan string, 4)
					around := func(ls ...layer) server {
						e := echo.New()
						if errorHandler != nil {
							e.HTTPErrorHandler = errorHandler
						}
						e.Use(func(next echo.HandlerFunc) echo.HandlerFunc {
							return func(c echo.Context) error {
								err := next(c)
								seen <- fmt.Sprint(err)
								return err
							}
						})
						e.Use(append(append(others[0], ls...), others[1]...).echo()...)
						e.POST("/products/:id/buy", func(c echo.Context) error {
							runs.Add(1)
							return handler(c)
						})
						return serve(t, e)
					}
					headers := []string{key, "Accept-Encoding: gzip"}
					usual, usualError := around().do(buy, "", headers...), <-seen
					around(lock(l.Locker)).do(buy, "", headers...).wantLike(usual)
					want(t, "the error outside Lock", <-seen, usualError)

					// An error that is rendered early passes through outer gzip.
					srv := around(idempotent(l.Locker), lock(l.Locker))
					srv.do(buy, "", headers...).wantLike(usual, "Content-Encoding")
					want(t, "the error outside Idempotent", <-seen, usualError)
					srv.do(buy, "", headers...).wantLike(usual, "Content-Encoding").wantReplayed(true)
					want(t, "runs in three services", runs.Load(), 3)
				})
			}
		}
	}
}
