package middleware_test

import (
	"net/http"
	"net/netip"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

func TestTheDefaultKeyIncludesWhereARouterIsMounted(t *testing.T) {
	l := rig.NewLocker(t)
	locked, handler := lock(l.Locker).http, http.HandlerFunc(l.TellHeld)
	sub := func() chi.Router {
		r := chi.NewRouter()
		r.Post("/{id:[0-9]{1,3}}/buy", handler)
		return r
	}
	rootUse, subUse, wrapped := chi.NewRouter(), chi.NewRouter(), chi.NewRouter()
	rootUse.Use(locked)
	rootUse.Mount("/shops/{shop}/products", sub())
	subUse.Route("/shops/{shop}/products", func(r chi.Router) {
		r.Use(locked)
		r.Post("/{id}/buy", handler)
	})
	wrapped.Mount("/shops/{shop}/products", sub())
	inner := muxRoutes(nil, routes{"POST /products/{id}/buy": handler})
	for name, h := range map[string]http.Handler{
		"chi, Use on the root":  rootUse,
		"chi, Use on the child": subUse,
		"chi, wrapped":          locked(wrapped),
		"StripPrefix":           http.StripPrefix("/shops/7", locked(inner)),
		"a mux in a mux":        locked(muxRoutes(nil, routes{"POST /shops/7/products/{id}/buy": handler})),
	} {
		t.Run(name, func(t *testing.T) {
			rig.Serve(t, h).Do("POST /shops/7/products/042/buy", "").Want(200, "/shops/7/products/42")
		})
	}
}

func TestAnUnknownRouteIsRefusedUnlessTheKeyIsNamed(t *testing.T) {
	l := rig.NewLocker(t)
	rig.Serve(t, lock(l.Locker).http(http.HandlerFunc(l.TellHeld))).Do("POST /products/42", "").WantRefusal(500, "misconfigured")
	rig.Want(t, "advice in the log", l.Logged("middleware.WithKey"), 1)
	named := lock(l.Locker, middleware.WithKey("stock", middleware.Query("id")))
	rig.Serve(t, named.http(http.HandlerFunc(l.TellHeld))).Do("POST /buy?id=42", "").Want(200, "stock:42")
}

func always[T any](value T) layer {
	return store(func(*http.Request) (T, bool) { return value, true })
}

func TestValueReadsWhatAuthenticationStored(t *testing.T) {
	type userID uint16
	eachStack(t, func(t *testing.T, s stack) {
		l := rig.NewLocker(t)
		try := func(auth layer) rig.Response {
			return s.serve(t, layers{auth, lock(l.Locker, middleware.WithKey("cart", middleware.Value("user")))},
				routes{"POST /cart": l.TellHeld}).Do("POST /cart", "")
		}
		try(always("ann")).Want(200, "cart:ann")
		try(always(int64(-7))).Want(200, "cart:-7")
		try(always(userID(7))).Want(200, "cart:7")
		try(always(netip.MustParseAddr("192.0.2.1"))).Want(200, "cart:192.0.2.1")
		try(always("")).WantRefusal(400, "invalid_key", `"user"`)
		try(always[*time.Time](nil)).WantRefusal(400, "invalid_key", `"user"`)
		try(requestID()).WantRefusal(400, "invalid_key", `"user"`)
		try(always(7.5)).WantRefusal(500, "misconfigured")
		rig.Want(t, "log lines with the cause", l.Logged("is a float64"), 1)
	})
}
