package txtest

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"slices"

	"github.com/gin-gonic/gin"
	echo4 "github.com/labstack/echo/v4"
	echo5 "github.com/labstack/echo/v5"

	"github.com/tierlock/tierlock/core"
	echolock4 "github.com/tierlock/tierlock/echolock"
	echolock5 "github.com/tierlock/tierlock/echolock/v5"
	"github.com/tierlock/tierlock/ginlock"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
)

// A handler gets the context that its framework's users would pass to Tx. Its error is
// handed to the framework, which is to answer 500.
type handler func(context.Context, http.ResponseWriter) error

// A layer is an Idempotent if it has a caller, and otherwise a Lock.
type layer struct {
	caller     *middleware.Part
	idempotent []middleware.IdempotentOption
	lock       []middleware.LockOption
	locker     *core.Locker // of a Lock, if it is not the site's
}

func plain(opts ...middleware.IdempotentOption) layer {
	return layer{caller: new(middleware.Anyone()), idempotent: opts}
}

func transactional(opts ...middleware.IdempotentOption) layer {
	return plain(append(opts, middleware.WithTransaction())...)
}

func lock(opts ...middleware.LockOption) layer { return layer{lock: opts} }

func build[M any](l *core.Locker, layers []layer,
	lock func(*core.Locker, ...middleware.LockOption) M,
	idempotent func(*core.Locker, middleware.Part, ...middleware.IdempotentOption) M) (chain []M) {
	for _, layer := range layers {
		if layer.caller != nil {
			chain = append(chain, idempotent(l, *layer.caller, layer.idempotent...))
		} else {
			chain = append(chain, lock(cmp.Or(layer.locker, l), layer.lock...))
		}
	}
	return chain
}

// An adapter serves POST /products/ID/buy.
type adapter struct {
	name  string
	route func(*core.Locker, []layer, handler) http.Handler
}

var adapters = []adapter{
	{"Gin", func(l *core.Locker, layers []layer, h handler) http.Handler {
		router := gin.New()
		router.POST("/products/:id/buy", append(build(l, layers, ginlock.Lock, ginlock.Idempotent), func(c *gin.Context) {
			if err := h(c, c.Writer); err != nil {
				_ = c.Error(err) // and no middleware answers it
			}
		})...)
		return router
	}},
	{"Echo4", func(l *core.Locker, layers []layer, h handler) http.Handler {
		router := echo4.New()
		router.Logger.SetOutput(io.Discard)
		router.POST("/products/:id/buy", func(c echo4.Context) error { return h(c.Request().Context(), c.Response()) },
			build(l, layers, echolock4.Lock, echolock4.Idempotent)...)
		return router
	}},
	{"Echo5", func(l *core.Locker, layers []layer, h handler) http.Handler {
		router := echo5.New()
		router.POST("/products/:id/buy", func(c *echo5.Context) error { return h(c.Request().Context(), c.Response()) },
			build(l, layers, echolock5.Lock, echolock5.Idempotent)...)
		return router
	}},
	{"HTTP", func(l *core.Locker, layers []layer, h handler) http.Handler {
		var route http.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if err := h(r.Context(), w); err != nil {
				http.Error(w, "failed", http.StatusInternalServerError)
			}
		})
		for _, wrap := range slices.Backward(build(l, layers, httplock.Lock, httplock.Idempotent)) {
			route = wrap(route)
		}
		mux := http.NewServeMux()
		mux.Handle("POST /products/{id}/buy", route)
		return mux
	}},
}

func init() { gin.SetMode(gin.ReleaseMode) }
