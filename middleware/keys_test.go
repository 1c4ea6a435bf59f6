package middleware_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
)

func TestTheDefaultKeyIsTheSameEverywhere(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l := newLocker(t)
		srv := s.serve(t, layers{lock(l.Locker)}, routes{
			"PUT /products/{id}":                     l.tellHeld,
			"GET /products/{id}":                     l.tellHeld,
			"OPTIONS /products/{id}":                 l.tellHeld,
			"POST /products/{id}/buy":                l.tellHeld,
			"DELETE /products/{id}/reviews/{review}": l.tellHeld,
			"PATCH /files/{path...}":                 l.tellHeld,
		})
		for line, key := range map[string]string{
			"PUT /products/42":              "/products/42",
			"POST /products/42/buy?n=2":     "/products/42",
			"PUT /products/042":             "/products/42",
			"PUT /products/+42":             "/products/42",
			"PUT /products/%34%32":          "/products/42",
			"PUT /products/Shoe":            "/products/shoe",
			"PUT /products/%61":             "/products/a",
			"PUT /products/%2561":           "/products/%61",
			"PUT /products/CAF%C3%89":       "/products/café",
			"PUT /products/a%20b":           "/products/a b",
			"PUT /products/buy":             "/products/buy",
			"DELETE /products/42/reviews/7": "/products/42/reviews/7",
			"PATCH /files/a/B/007":          "/files/a/b/7",
			"GET /products/42":              "",
			"OPTIONS /products/42":          "",
		} {
			srv.do(line, "").want(200, key)
			if _, path, _ := strings.Cut(line, " "); strings.HasPrefix(line, "PUT") {
				want(t, "ResourceKey of "+path, middleware.ResourceKey(path), key)
			}
		}
		srv.do("PUT /products/"+strings.Repeat("x", core.MaxKeyLen), "").wantRefusal(400, "invalid_key", "1024")
	})
}

func TestRequestsThatNameNoResourceTakeNoLock(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l, rs := newLocker(t), routes{"PUT /products/{id}": http.NotFound}
		rs["POST /login"] = l.tellHeld
		l.hold(t, "/products/42")
		srv, bare := s.serve(t, layers{lock(l.Locker, middleware.WithWait(0))}, rs), s.serve(t, layers{before(func(http.ResponseWriter, *http.Request) {})}, rs)
		for range 3 {
			srv.do("POST /login", "").want(200, "/products/42")
		}
		want(t, "warnings about /login", l.logged("route=/login"), 1)
		for _, line := range []string{"POST /nowhere/42", "DELETE /products/42", "PUT /products/42/more/"} {
			if s.is("echo") && strings.HasSuffix(line, "/") {
				continue // its last parameter takes the rest of the path
			}
			usual := bare.do(line, "")
			srv.do(line, "").want(usual.status, usual.body)
		}
		want(t, "log lines", l.logged("\n"), 1)
	})
}

func TestTheDefaultKeyIncludesWhereARouterIsMounted(t *testing.T) {
	l := newLocker(t)
	locked, handler := lock(l.Locker).http, http.HandlerFunc(l.tellHeld)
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
		"a mux in a mux":        locked(muxRoutes(nil, routes{"/shops/7/products/{id}/buy": handler})),
	} {
		t.Run(name, func(t *testing.T) {
			serve(t, h).do("POST /shops/7/products/042/buy", "").want(200, "/shops/7/products/42")
		})
	}
}

func TestAnUnknownRouteIsRefusedUnlessTheKeyIsNamed(t *testing.T) {
	l := newLocker(t)
	serve(t, lock(l.Locker).http(http.HandlerFunc(l.tellHeld))).do("POST /products/42", "").wantRefusal(500, "misconfigured")
	want(t, "advice in the log", l.logged("middleware.WithKey"), 1)
	named := lock(l.Locker, middleware.WithKey("stock", middleware.Query("id")))
	serve(t, named.http(http.HandlerFunc(l.tellHeld))).do("POST /buy?id=42", "").want(200, "stock:42")
}

type cart struct {
	SKU  string   `json:"sku"`
	SKUs []string `json:"skus"`
}

var (
	sku  = middleware.JSON(func(c cart) string { return c.SKU })
	skus = middleware.JSONEach(func(c cart) []string { return c.SKUs })
)

func TestKeyParts(t *testing.T) {
	failing := func(err error) middleware.Part {
		return middleware.Func(func(*middleware.Request) (string, error) { return "", err })
	}
	many, _ := json.Marshal(cart{SKUs: strings.Fields(strings.Trim(fmt.Sprint(sequence(core.MaxKeys+1)), "[]"))})
	id, header := middleware.Param("id"), middleware.Header("x-account")
	uuid, uuidKey := middleware.UUID(id), "k:8e03978e-40d5-43e8-bc93-6894a57f9324"
	cases := []struct {
		part           middleware.Part
		target, body   string
		headers        []string
		status         int
		keysOrMentions string
	}{
		{id, "/a:b%25", "", nil, 200, "k:a%3Ab%25"},
		{id, "/Ab042", "", nil, 200, "k:Ab042"},
		{middleware.Int(id), "/+042", "", nil, 200, "k:42"},
		{middleware.Int(id), "/4.2", "", nil, 400, `"id" is not an integer`},
		{middleware.Int(middleware.Query("n")), "/1?n=+42", "", nil, 200, "k:42"},
		{middleware.Fold(id), "/Ann@Example.COM", "", nil, 200, "k:ann@example.com"},
		{uuid, "/8E03978E-40D5-43E8-BC93-6894A57F9324", "", nil, 200, uuidKey},
		{uuid, "/8e03978e40d543e8bc936894a57f9324", "", nil, 200, uuidKey},
		{uuid, "/8e03-978e-40d5-43e8-bc93-6894-a57f-9324", "", nil, 200, uuidKey},
		{uuid, "/%7B8e03978e-40d5-43e8-bc93-6894a57f9324%7D", "", nil, 200, uuidKey},
		{uuid, "/URN:uuid:8e03978e-40d5-43e8-bc93-6894a57f9324", "", nil, 200, uuidKey},
		{uuid, "/8e03978e-40d5-43e8-bc93-6894a57f932", "", nil, 400, `"id" is not a UUID`},
		{uuid, "/8e03978e-40d5-43e8-bc93-6894a57f9324-", "", nil, 400, `"id" is not a UUID`},
		{uuid, "/8e03978e-40d5-43e8-bc93-6894a57f93240000", "", nil, 400, `"id" is not a UUID`},
		{uuid, "/ge03978e-40d5-43e8-bc93-6894a57f9324", "", nil, 400, `"id" is not a UUID`},
		{uuid, "/%7B8e03978e-40d5-43e8-bc93-6894a57f9324", "", nil, 400, `"id" is not a UUID`},
		{middleware.UUID(middleware.Query("q")), "/1", "", nil, 400, `"q" is missing`},
		{middleware.UUID(skus), "/1", `{"skus":["8E03978E40D543E8BC936894A57F9324","8e03978e-40d5-43e8-bc93-6894a57f9324"]}`, nil, 200, uuidKey},
		{middleware.Param("other"), "/1", "", nil, 500, ""},
		{middleware.Query("q"), "/1?q=a&q=a", "", nil, 200, "k:a"},
		{middleware.Query("q"), "/1?q=a&q=b", "", nil, 400, `"q" is repeated`},
		{middleware.Query("q"), "/1?q=", "", nil, 400, `"q" is missing`},
		{header, "/1", "", []string{"X-Account: 7"}, 200, "k:7"},
		{header, "/1", "", []string{"X-Account: 7", "X-Account: 8"}, 400, "X-Account header is repeated"},
		{header, "/1", "", nil, 400, "X-Account header is missing"},
		{sku, "/1", `{"sku":"a"}`, nil, 200, "k:a"},
		{sku, "/1", `{"sku":"a","SKU":"b"}`, nil, 200, "k:b"}, // as the handler will see it
		{sku, "/1", "\uFEFF{\r\n\"sku\": \"a\"\r\n}\r\n", nil, 200, "k:a"},
		{sku, "/1", `{"sku":7}`, nil, 400, `"sku"`},
		{sku, "/1", `{"sku":"a"`, nil, 400, "ends too early"},
		{sku, "/1", `sku=a`, nil, 400, "not valid JSON"},
		{sku, "/1", `{"sku":"hat",}`, nil, 400, "not valid JSON in UTF-8: the fault is at byte 14 (line 1, column 14)"},
		{sku, "/1", "{\n  // the product\n  \"sku\": \"hat\"}", nil, 400, "(line 2, column 3)"},
		{sku, "/1", `{"sku":"hat","n":NaN}`, nil, 400, "at byte 18"},
		{sku, "/1", `null`, nil, 400, "missing"},
		{sku, "/1", ``, nil, 400, "missing"},
		{skus, "/1", `{"skus":["b","a","b"]}`, nil, 200, "k:a k:b"},
		{skus, "/1", `{"skus":["b",""]}`, nil, 400, "element 1"},
		{skus, "/1", `{"skus":[]}`, nil, 400, "missing"},
		{skus, "/1", string(many), nil, 400, "1001 keys"},
		{failing(errors.New("secret")), "/1", "", nil, 400, "No key could be read"},
		{failing(&middleware.Refusal{Detail: "Name a shop."}), "/1", "", nil, 400, "Name a shop."},
	}
	eachStack(t, func(t *testing.T, s stack) {
		l := newLocker(t)
		for _, c := range cases {
			res := s.serve(t, layers{lock(l.Locker, middleware.WithKey("k", c.part))}, routes{"POST /{id}": func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body)
				want(t, "the handler's body", string(body), c.body)
				want(t, "status of a request that ran", 200, c.status)
				l.tellHeld(w, r)
			}}).do("POST "+c.target, c.body, c.headers...)
			switch c.status {
			case 200:
				res.want(200, c.keysOrMentions)
			case 400:
				res.wantRefusal(400, "invalid_key", c.keysOrMentions)
			default:
				res.wantRefusal(500, "misconfigured")
				want(t, "log lines with the cause", l.logged("has no such parameter"), 1)
			}
		}
	})
}

func sequence(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}

func always[T any](value T) layer {
	return store(func(*http.Request) (T, bool) { return value, true })
}

func TestValueReadsWhatAuthenticationStored(t *testing.T) {
	type userID uint16
	eachStack(t, func(t *testing.T, s stack) {
		l := newLocker(t)
		try := func(auth layer) response {
			return s.serve(t, layers{auth, lock(l.Locker, middleware.WithKey("cart", middleware.Value("user")))},
				routes{"POST /cart": l.tellHeld}).do("POST /cart", "")
		}
		try(always("ann")).want(200, "cart:ann")
		try(always(int64(-7))).want(200, "cart:-7")
		try(always(userID(7))).want(200, "cart:7")
		try(always(netip.MustParseAddr("192.0.2.1"))).want(200, "cart:192.0.2.1")
		try(always("")).wantRefusal(400, "invalid_key", `"user"`)
		try(always[*time.Time](nil)).wantRefusal(400, "invalid_key", `"user"`)
		try(requestID()).wantRefusal(400, "invalid_key", `"user"`)
		try(always(7.5)).wantRefusal(500, "misconfigured")
		want(t, "log lines with the cause", l.logged("is a float64"), 1)
	})
}

func TestSeveralKeysFromOneRequest(t *testing.T) {
	eachStack(t, func(t *testing.T, s stack) {
		l := newLocker(t)
		srv := s.serve(t, layers{lock(l.Locker, middleware.WithWait(0),
			middleware.WithKey("account", middleware.Param("from")), middleware.WithKey("account", middleware.Query("to")),
		)}, routes{"POST /accounts/{from}/transfers": l.tellHeld})
		srv.do("POST /accounts/9/transfers?to=1", "").want(200, "account:1 account:9")
		srv.do("POST /accounts/9/transfers?to=9", "").want(200, "account:9")
		unlock := l.hold(t, "account:9")
		srv.do("POST /accounts/9/transfers?to=1", "").wantRefusal(409, "lock_busy")
		want(t, "held after the refusal", l.held(), "account:9")
		unlock()

		listed := s.serve(t, layers{lock(l.Locker, middleware.WithKeys(func(r *middleware.Request) ([]string, error) {
			return r.URL.Query()["k"], nil
		}))}, routes{"POST /batch": l.tellHeld})
		listed.do("POST /batch?k=b&k=a", "").want(200, "a b")
		listed.do("POST /batch", "").wantRefusal(400, "invalid_key", "0 keys")
	})
}
