package stacktest

import (
	"net"
	"net/http"
	"testing"

	fiber2 "github.com/gofiber/fiber/v2"
	adaptor2 "github.com/gofiber/fiber/v2/middleware/adaptor"
	fiber3 "github.com/gofiber/fiber/v3"
	adaptor3 "github.com/gofiber/fiber/v3/middleware/adaptor"

	"github.com/tierlock/tierlock/middleware"
)

// A fiberServer serves a route on l, behind m. Its handler calls enter and
// answers 201. The result stops the server.
type fiberServer func(l net.Listener, m httpMiddleware, enter func()) (stop func() error)

func serveFiber2(l net.Listener, m httpMiddleware, enter func()) func() error {
	app := fiber2.New(fiber2.Config{DisableStartupMessage: true})
	app.Post(colonPattern, adaptor2.HTTPMiddleware(m), func(c *fiber2.Ctx) error {
		enter()
		return c.Status(http.StatusCreated).SendString("order 7")
	})
	go func() { _ = app.Listener(l) }()
	return app.Shutdown
}

func serveFiber3(l net.Listener, m httpMiddleware, enter func()) func() error {
	app := fiber3.New()
	app.Post(colonPattern, adaptor3.HTTPMiddleware(m), func(c fiber3.Ctx) error {
		enter()
		return c.Status(http.StatusCreated).SendString("order 7")
	})
	go func() { _ = app.Listener(l, fiber3.ListenConfig{DisableStartupMessage: true}) }()
	return app.Shutdown
}

// Fiber's adaptor runs the handler only after the middleware has returned. So
// tierlock cannot protect the handler, and has to refuse.
func TestFiberAdaptor(t *testing.T) {
	for version, serve := range map[string]fiberServer{"v2": serveFiber2, "v3": serveFiber3} {
		t.Run(version+"/Lock", func(t *testing.T) {
			if err := checkOverlap(openFiber(t, serve, namedLock), middleware.CodeLockBusy); err != nil {
				t.Error(err)
			}
		})
		t.Run(version+"/Idempotent", func(t *testing.T) {
			if err := checkOverlap(openFiber(t, serve, idempotent), middleware.CodeRequestInProgress); err != nil {
				t.Error(err)
			}
		})
	}
}

func openFiber(t *testing.T, serve fiberServer, l layer) *site {
	s, listener := newSite(t), listen(t)
	ours := httpAdapter.chain(s.locker, protection{l})[0]
	stop := serve(listener, func(next http.Handler) http.Handler { return reportsPanic(t, ours(next)) }, s.enter)
	t.Cleanup(func() {
		if err := stop(); err != nil {
			t.Error(err)
		}
	})
	s.dial = dialer(listener)
	s.settle = func() {} // Fiber answers only when it is done.
	s.request = request{path: "/products/42/buy", key: "key"}
	return s
}

// reportsPanic fails t if h panics. Fiber would end the process, and hide the cause.
func reportsPanic(t *testing.T, h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			if cause := recover(); cause != nil {
				t.Errorf("the middleware panicked: %v", cause)
			}
		}()
		h.ServeHTTP(w, r)
	})
}
