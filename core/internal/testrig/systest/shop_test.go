package systest

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/echolock"
	"github.com/tierlock/tierlock/ginlock"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
)

// shop serves POST /pay in the framework that the process's number picks. A request
// with the header X-Rerun goes to a route that allows reruns.
func (s *Service) shop() http.Handler {
	route := func(opts ...middleware.IdempotentOption) http.Handler {
		caller := middleware.Header("X-User")
		switch s.ID % 3 {
		case 0:
			gin.SetMode(gin.ReleaseMode)
			router := gin.New()
			router.POST("/pay", ginlock.Idempotent(s.locker, caller, opts...), gin.WrapF(s.pay))
			return router
		case 1:
			router := echo.New()
			router.POST("/pay", echo.WrapHandler(http.HandlerFunc(s.pay)), echolock.Idempotent(s.locker, caller, opts...))
			return router
		}
		return httplock.Idempotent(s.locker, caller, opts...)(http.HandlerFunc(s.pay))
	}
	once, again := route(), route(middleware.WithRerun())
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Rerun") != "" {
			again.ServeHTTP(w, r)
		} else {
			once.ServeHTTP(w, r)
		}
	})
}

// pay charges, and then does what the header X-Then says.
func (s *Service) pay(w http.ResponseWriter, r *http.Request) {
	s.note("charged")
	answer := fmt.Sprint("paid on ", s.ID)
	switch r.Header.Get("X-Then") {
	case "panic":
		panic(http.ErrAbortHandler)
	case "overflow":
		answer = strings.Repeat("x", 2<<20)
	case "wait":
		for _, err := os.Stat(s.Diary + ".go"); err != nil; _, err = os.Stat(s.Diary + ".go") {
			time.Sleep(5 * time.Millisecond)
		}
	}
	if r.Context().Err() != nil {
		s.note("lapsed")
	}
	if core.IsRerun(r.Context()) {
		answer += " again"
	}
	w.WriteHeader(http.StatusCreated)
	_, _ = io.WriteString(w, answer)
}
