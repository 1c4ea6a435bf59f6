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

// Each shop serves the purchase in all four ways, each behind Idempotent. The
// default lock key is /products/42 in every framework, so all three take turns.
var frameworks = []struct {
	name   string
	routes func(*core.Locker, *till) http.Handler
}{
	{"Gin", ginRoutes},
	{"Echo", echoRoutes},
	{"net/http", httpRoutes},
}

// buyerHeader stands in for a login. A real shop scopes idempotency keys by
// what its authentication stored, with [middleware.Value].
const buyerHeader = "X-Buyer"

var caller = middleware.Header(buyerHeader)

func ginRoutes(locker *core.Locker, t *till) http.Handler {
	buy := func(way Way) gin.HandlerFunc {
		return func(c *gin.Context) { t.buy(way, c.Writer, c.Request, c.Param("id")) }
	}

	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.GET("/debug/tierlock", gin.WrapH(httplock.Debug(locker)))
	router.GET("/products/:id", func(c *gin.Context) { c.JSON(t.show(c.Request, c.Param("id"))) })

	sales := router.Group("", otelgin.Middleware("shop"), ginlock.Idempotent(locker, caller))
	sales.POST("/bare/products/:id/buy", buy(NoLock))
	sales.POST("/plain/products/:id/buy", buy(PlainLock))
	sales.POST("/products/:id/buy", ginlock.Lock(locker), buy(Lock))
	sales.POST("/batch/products/:id/buy", buy(Batch))
	return router
}

func echoRoutes(locker *core.Locker, t *till) http.Handler {
	buy := func(way Way) echo.HandlerFunc {
		return func(c echo.Context) error {
			t.buy(way, c.Response(), c.Request(), c.Param("id"))
			return nil
		}
	}

	router := echo.New()
	router.GET("/debug/tierlock", echo.WrapHandler(httplock.Debug(locker)))
	router.GET("/products/:id", func(c echo.Context) error { return c.JSON(t.show(c.Request(), c.Param("id"))) })

	sales := router.Group("", otelecho.Middleware("shop"), echolock.Idempotent(locker, caller))
	sales.POST("/bare/products/:id/buy", buy(NoLock))
	sales.POST("/plain/products/:id/buy", buy(PlainLock))
	sales.POST("/products/:id/buy", buy(Lock), echolock.Lock(locker))
	sales.POST("/batch/products/:id/buy", buy(Batch))
	return router
}

func httpRoutes(locker *core.Locker, t *till) http.Handler {
	buy := func(way Way) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { t.buy(way, w, r, r.PathValue("id")) })
	}

	mux := http.NewServeMux()
	mux.Handle("GET /debug/tierlock", httplock.Debug(locker))
	mux.Handle("GET /products/{id}", jsonHandler(t.show))

	traced, once := otelhttp.NewMiddleware("shop"), httplock.Idempotent(locker, caller)
	mux.Handle("POST /bare/products/{id}/buy", traced(once(buy(NoLock))))
	mux.Handle("POST /plain/products/{id}/buy", traced(once(buy(PlainLock))))
	mux.Handle("POST /products/{id}/buy", traced(once(httplock.Lock(locker)(buy(Lock)))))
	mux.Handle("POST /batch/products/{id}/buy", traced(once(buy(Batch))))
	return mux
}

func jsonHandler[T any](answer func(r *http.Request, id string) (int, T)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status, body := answer(r, r.PathValue("id"))
		writeJSON(w, status, body)
	})
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the buyer has left
}
