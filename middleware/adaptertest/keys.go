package adaptertest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

type cart struct {
	SKU  string   `json:"sku"`
	SKUs []string `json:"skus"`
}

var (
	sku  = middleware.JSON(func(c cart) string { return c.SKU })
	skus = middleware.JSONEach(func(c cart) []string { return c.SKUs })
)

func theDefaultKeyIsTheSameEverywhere(t *testing.T, s stack) {
	l := rig.NewLocker(t)
	srv := s.serve(t, layers{lock(l.Locker)}, routes{
		"PUT /products/{id}":                     l.TellHeld,
		"GET /products/{id}":                     l.TellHeld,
		"OPTIONS /products/{id}":                 l.TellHeld,
		"POST /products/{id}/buy":                l.TellHeld,
		"DELETE /products/{id}/reviews/{review}": l.TellHeld,
		"PATCH /files/{path...}":                 l.TellHeld,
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
		srv.Do(line, "").Want(200, key)
		if _, path, _ := strings.Cut(line, " "); strings.HasPrefix(line, "PUT") {
			rig.Want(t, "ResourceKey of "+path, middleware.ResourceKey(path), key)
		}
	}
	srv.Do("PUT /products/"+strings.Repeat("x", core.MaxKeyLen), "").WantRefusal(400, "invalid_key", "1024")
}

func requestsThatNameNoResourceTakeNoLock(t *testing.T, s stack) {
	l, rs := rig.NewLocker(t), routes{"PUT /products/{id}": http.NotFound}
	rs["POST /login"] = l.TellHeld
	srv := s.serve(t, layers{lock(l.Locker)}, rs)
	idle := s.serve(t, layers{lock(l.Locker, middleware.WithMethods("TRACE"))}, rs)
	for range 3 {
		srv.Do("POST /login", "").Want(200, "")
	}
	rig.Want(t, "warnings about /login", l.Logged("route=/login"), 1)
	for _, line := range []string{"POST /nowhere/42", "DELETE /products/42"} {
		usual := idle.Do(line, "")
		srv.Do(line, "").Want(usual.Status, usual.Body)
	}
	rig.Want(t, "log lines", l.Logged("\n"), 1)
}

func keyParts(t *testing.T, s stack) {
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
	l := rig.NewLocker(t)
	for _, c := range cases {
		res := s.serve(t, layers{lock(l.Locker, middleware.WithKey("k", c.part))}, routes{"POST /{id}": func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			rig.Want(t, "the handler's body", string(body), c.body)
			rig.Want(t, "status of a request that ran", 200, c.status)
			l.TellHeld(w, r)
		}}).Do("POST "+c.target, c.body, c.headers...)
		switch c.status {
		case 200:
			res.Want(200, c.keysOrMentions)
		case 400:
			res.WantRefusal(400, "invalid_key", c.keysOrMentions)
		default:
			res.WantRefusal(500, "misconfigured")
			rig.Want(t, "log lines with the cause", l.Logged("has no such parameter"), 1)
		}
	}
}

func sequence(n int) []int {
	all := make([]int, n)
	for i := range all {
		all[i] = i
	}
	return all
}

func severalKeysFromOneRequest(t *testing.T, s stack) {
	l := rig.NewLocker(t)
	srv := s.serve(t, layers{lock(l.Locker, middleware.WithWait(0),
		middleware.WithKey("account", middleware.Param("from")), middleware.WithKey("account", middleware.Query("to")),
	)}, routes{"POST /accounts/{from}/transfers": l.TellHeld})
	srv.Do("POST /accounts/9/transfers?to=1", "").Want(200, "account:1 account:9")
	srv.Do("POST /accounts/9/transfers?to=9", "").Want(200, "account:9")
	unlock := l.Hold(t, "account:9")
	srv.Do("POST /accounts/9/transfers?to=1", "").WantRefusal(409, "lock_busy")
	rig.Want(t, "held after the refusal", l.Held(), "account:9")
	unlock()

	listed := s.serve(t, layers{lock(l.Locker, middleware.WithKeys(func(r *middleware.Request) ([]string, error) {
		return r.URL.Query()["k"], nil
	}))}, routes{"POST /batch": l.TellHeld})
	listed.Do("POST /batch?k=b&k=a", "").Want(200, "a b")
	listed.Do("POST /batch", "").WantRefusal(400, "invalid_key", "0 keys")
}

func aJSONPartLabelsTheBody(t *testing.T, s stack) {
	l := rig.NewLocker(t)
	rs := routes{buyRoute: func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Header.Get("Content-Type")) }}
	locked, once := lock(l.Locker, middleware.WithKey("stock", sku)), idempotent(l.Locker)
	unlabelled := s.serve(t, layers{once}, rs)
	for i, ls := range []layers{{once, locked}, {locked, once}, {idempotentFor(l.Locker, middleware.Anyone(), middleware.WithKeyFrom(sku))}} {
		srv := s.serve(t, ls, rs)
		for sent, seen := range map[string]string{
			"":                                  "application/json",
			"text/plain":                        "application/json",
			"Application/JSON":                  "application/json",
			"application/vnd.api+json":          "application/json",
			"application/x-www-form-urlencoded": "application/json",
			"application/json; charset=utf-8":   "application/json; charset=utf-8",
		} {
			id := fmt.Sprint(i, sent)
			body, headers := fmt.Sprintf(`{"sku":%q}`, id), []string{"Content-Type: " + sent, "Idempotency-Key: " + id}
			srv.Do(buy, body, headers...).Want(200, seen)
			// The fingerprint is that of the request as it was sent.
			unlabelled.Do(buy, body, headers...).Want(200, seen).WantReplayed(true)
		}
	}
}
