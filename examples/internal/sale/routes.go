package sale

import (
	"encoding/json"
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"
	"go.opentelemetry.io/contrib/instrumentation/github.com/gin-gonic/gin/otelgin"
	"go.opentelemetry.io/contrib/instrumentation/github.com/labstack/echo/otelecho"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/echolock"
	"github.com/tierlock/tierlock/ginlock"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
)

// Each shop serves the same purchase twice: behind tierlock, and under /bare
// with nothing in front of it. The default lock key is /products/42 in every
// framework, so all three take turns.
var frameworks = []struct {
	name   string
	routes func(*core.Locker, books) http.Handler
}{
	{"Gin", ginRoutes},
	{"Echo", echoRoutes},
	{"net/http", httpRoutes},
}

// buyerHeader stands in for a login. A real shop scopes idempotency keys by
// what its authentication stored, with [middleware.Value].
const buyerHeader = "X-Buyer"

var caller = middleware.Header(buyerHeader)

func ginRoutes(locker *core.Locker, b books) http.Handler {
	buy := func(c *gin.Context) { c.JSON(b.buy(c.Request, c.Param("id"))) }

	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.GET("/debug/tierlock", gin.WrapH(httplock.Debug(locker)))
	router.GET("/products/:id", func(c *gin.Context) { c.JSON(b.show(c.Request, c.Param("id"))) })

	traced := router.Group("", otelgin.Middleware("shop"))
	traced.POST("/bare/products/:id/buy", buy)
	traced.POST("/products/:id/buy", ginlock.Idempotent(locker, caller), ginlock.Lock(locker), buy)
	return router
}

func echoRoutes(locker *core.Locker, b books) http.Handler {
	buy := func(c echo.Context) error { return c.JSON(b.buy(c.Request(), c.Param("id"))) }

	router := echo.New()
	router.GET("/debug/tierlock", echo.WrapHandler(httplock.Debug(locker)))
	router.GET("/products/:id", func(c echo.Context) error { return c.JSON(b.show(c.Request(), c.Param("id"))) })

	traced := router.Group("", otelecho.Middleware("shop"))
	traced.POST("/bare/products/:id/buy", buy)
	traced.POST("/products/:id/buy", buy, echolock.Idempotent(locker, caller), echolock.Lock(locker))
	return router
}

func httpRoutes(locker *core.Locker, b books) http.Handler {
	buy := jsonHandler(b.buy)

	mux := http.NewServeMux()
	mux.Handle("GET /debug/tierlock", httplock.Debug(locker))
	mux.Handle("GET /products/{id}", jsonHandler(b.show))

	traced := otelhttp.NewMiddleware("shop")
	mux.Handle("POST /bare/products/{id}/buy", traced(buy))
	mux.Handle("POST /products/{id}/buy", traced(httplock.Idempotent(locker, caller)(httplock.Lock(locker)(buy))))
	return mux
}

func jsonHandler[T any](answer func(r *http.Request, id string) (int, T)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status, body := answer(r, r.PathValue("id"))
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_ = json.NewEncoder(w).Encode(body) // fails only if the buyer has left
	})
}
