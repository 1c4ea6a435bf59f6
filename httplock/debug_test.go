package httplock_test

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
)

func ExampleDebug() {
	locker, err := core.New("shop", core.InProcess())
	if err != nil {
		log.Fatal(err)
	}
	defer locker.Close(context.Background())

	admin := http.NewServeMux()
	admin.Handle("GET /debug/tierlock", httplock.Debug(locker))

	response := httptest.NewRecorder()
	admin.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/debug/tierlock", nil))
	fmt.Println(response.Code, response.Header().Get("Content-Type"))
	// Output: 200 application/json
}

func debugLocker(t *testing.T, backend core.Backend, opts ...core.Option) *core.Locker {
	t.Helper()
	locker, err := core.New("shop", backend, opts...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = locker.Close(context.Background()) })
	return locker
}

// debugHold holds key until the test ends. It may be called from any goroutine.
func debugHold(ctx context.Context, t *testing.T, locker *core.Locker, key string, opts ...core.LockOption) *core.Guard {
	t.Helper()
	guard, err := locker.Lock(ctx, key, opts...)
	if err != nil {
		t.Error(err)
		return nil
	}
	t.Cleanup(func() { _ = guard.Unlock() })
	return guard
}

func debugAsk(h http.Handler, method, target, accept string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, target, nil), httptest.NewRecorder()
	r.Header.Set("Accept", accept)
	h.ServeHTTP(w, r)
	return w
}

func debugSnapshot(t *testing.T, h http.Handler, target string) (snapshot core.Survey, body string) {
	t.Helper()
	body = debugAsk(h, http.MethodGet, target, "*/*").Body.String()
	if err := json.Unmarshal([]byte(body), &snapshot); err != nil {
		t.Fatalf("%v in %.200q", err, body)
	}
	return snapshot, body
}

func TestDebugPicksFormatAndIsReadOnly(t *testing.T) {
	h := httplock.Debug(debugLocker(t, core.InProcess()))
	const browser = "text/html,application/xhtml+xml,*/*;q=0.8"
	for _, c := range []struct {
		method, target, accept string
		status                 int
		contentType            string
	}{
		{"GET", "/", browser, 200, "text/html"},
		{"GET", "/", "*/*", 200, "application/json"},
		{"GET", "/", "", 200, "application/json"},
		{"GET", "/?format=JSON", browser, 200, "application/json"},
		{"GET", "/?format=html", "*/*", 200, "text/html"},
		{"HEAD", "/", browser, 200, "text/html"},
		{"GET", "/?format=xml", browser, 400, "text/plain"},
		{"GET", "/?once_key=a&idempotency_key=b", "*/*", 400, "text/plain"},
		{"GET", "/?find=" + strings.Repeat("k", 10_000), "*/*", 400, "text/plain"},
		{"POST", "/", browser, 405, "text/plain"},
		{"DELETE", "/", "*/*", 405, "text/plain"},
	} {
		w := debugAsk(h, c.method, c.target, c.accept)
		if got := w.Header().Get("Content-Type"); w.Code != c.status || !strings.HasPrefix(got, c.contentType) {
			t.Errorf("%v: got %d %s", c, w.Code, got)
		}
		if c.status == 200 && w.Header().Get("Cache-Control") != "no-store" {
			t.Errorf("%v may be cached", c)
		}
		if c.contentType == "application/json" && strings.Contains(w.Body.String(), "null") {
			t.Errorf("%v: an empty list is null: %s", c, w.Body)
		}
		if c.status == 405 && w.Header().Get("Allow") != "GET, HEAD" {
			t.Errorf("%v: Allow is %q", c, w.Header().Get("Allow"))
		}
	}
}

func TestDebugMountsInEachFramework(t *testing.T) {
	locker := debugLocker(t, core.InProcess())
	debugHold(t.Context(), t, locker, "stock:42")
	routers := map[string]http.Handler{}
	{
		router := gin.New()
		router.GET("/debug/tierlock", gin.WrapH(httplock.Debug(locker)))
		routers["Gin"] = router
	}
	{
		router := echo.New()
		router.GET("/debug/tierlock", echo.WrapHandler(httplock.Debug(locker)))
		routers["Echo"] = router
	}
	routers["StripPrefix"] = http.StripPrefix("/debug/tierlock", httplock.Debug(locker))

	for name, router := range routers {
		if s, _ := debugSnapshot(t, router, "/debug/tierlock"); len(s.Keys) != 1 || s.Keys[0].Key != "stock:42" {
			t.Errorf("%s shows the keys %+v", name, s.Keys)
		}
		if page := debugAsk(router, http.MethodGet, "/debug/tierlock", "text/html"); !strings.Contains(page.Body.String(), "Hottest keys") {
			t.Errorf("%s serves no page: %d %.80q", name, page.Code, page.Body)
		}
	}
}

func TestDebugShowsHolderAndQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locker := debugLocker(t, core.InProcess())
		guard := debugHold(t.Context(), t, locker, "stock:42", core.Named("restock"))
		for range 3 {
			go func() { _, _ = locker.Lock(t.Context(), "stock:42") }() // until the test ends
		}
		time.Sleep(2 * time.Second)

		_, body := debugSnapshot(t, httplock.Debug(locker), "/")
		for _, want := range []string{
			`"key": "stock:42"`, `"held": 1`, `"waiters": 3`, `"name": "restock"`, `"age_ns": 2000000000`, `"available": true`,
			`"token": "` + strconv.FormatInt(guard.Token(), 10) + `"`,
		} {
			if !strings.Contains(body, want) {
				t.Errorf("no %s in %s", want, body)
			}
		}
	})
}

func TestDebugFindsAKeyAsItIsTyped(t *testing.T) {
	for _, c := range []struct{ key, typed string }{
		{"stock:42", "stock:42"},
		{"stock:42", " stock:42\n"},
		{" stock:42", " stock:42"},
		{"a&b=c+d%3A#", "a&b=c+d%3A#"},
		{"not\xff\"UTF-8\"", "not\xff\"UTF-8\""},
		{"not\xff\"UTF-8\"", `not\xff\"UTF-8\"`},
		{`C:\xff`, `C:\xff`},
		{"a\u202eb\n", `a\u{202e}b\u{a}`},
		{strings.Repeat("\xff", core.MaxKeyLen), strings.Repeat(`\xff`, core.MaxKeyLen)},
	} {
		synctest.Test(t, func(t *testing.T) {
			store := core.InProcess()
			debugHold(t.Context(), t, debugLocker(t, store, core.WithInstance("web-1")), c.key)
			s, body := debugSnapshot(t, httplock.Debug(debugLocker(t, store)), "/?find="+url.QueryEscape(c.typed))
			if len(s.Keys) != 1 || s.Keys[0].Queue.Places[0].Instance != "web-1" || s.Search.Error != "" {
				t.Errorf("%.40q typed as %.40q: %s", c.key, c.typed, body)
			}
		})
	}
}

func TestDebugLooksUpARecordAsItIsPasted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const secret = "card 4111"
		locker := debugLocker(t, core.InProcess())
		for _, key := range []string{
			middleware.RecordKey("ada", "pay-1"), middleware.RecordKey("", "pay-2"), middleware.RecordKey("ada", `"odd"`), "invoice:9",
		} {
			_, _, err := locker.Once(t.Context(), key, nil, func(context.Context) ([]byte, error) { return []byte(secret), nil })
			must(t, err)
		}
		h := httplock.Debug(locker)
		for query, state := range map[string]string{
			"caller=ada&idempotency_key=pay-1":                              "done",
			"caller=ada+&idempotency_key=+pay-1%0A":                         "done",
			"caller=ada&idempotency_key=%22pay-1%22":                        "done",
			"caller=ada&idempotency_key=idempotency-key:+%22pay-1%22%3Bv=1": "done",
			"caller=ada&idempotency_key=%22odd%22":                          "done",
			"idempotency_key=pay-2":                                         "done",
			"once_key=invoice:9":                                            "done",
			"caller=bob&idempotency_key=pay-1":                              "absent",
			"once_key=pay-1":                                                "absent",
		} {
			time.Sleep(time.Second) // look-ups are limited in rate
			s, body := debugSnapshot(t, h, "/?"+query)
			if s.Record == nil || s.Record.State != state || s.Record.Started.IsZero() != (state == "absent") {
				t.Errorf("%s: want %s, got %s", query, state, body)
			}
			for _, hidden := range []string{secret, base64.RawStdEncoding.EncodeToString([]byte(secret)), "pay-1", "invoice"} {
				if strings.Contains(body, hidden) {
					t.Errorf("%s shows %q: %s", query, hidden, body)
				}
			}
		}
	})
}

func TestDebugObeysKeyPrivacy(t *testing.T) {
	for _, mode := range []core.Option{core.WithTelemetryKeys(core.KeysHashed), core.WithTelemetryKeys(core.KeysOmitted)} {
		locker := debugLocker(t, core.InProcess(), mode)
		debugHold(t.Context(), t, locker, "user:ada@example.com")
		if _, err := locker.Lock(t.Context(), "user:ada@example.com", core.Wait(time.Millisecond)); err == nil {
			t.Fatal("got a held key")
		}
		s, body := debugSnapshot(t, httplock.Debug(locker), "/")
		if len(s.Keys) != 1 || len(s.Waits) == 0 || strings.Contains(body, "ada@") {
			t.Errorf("want a held key and a wait that do not name it, got %s", body)
		}
	}
}

func TestDebugOutputIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locker := debugLocker(t, core.InProcess())
		name := core.Named(strings.Repeat("n", 100_000))
		for i := range 2000 {
			key := fmt.Sprintf("%0*d", core.MaxKeyLen, i)
			debugHold(t.Context(), t, locker, key, name)
			_, _ = locker.Lock(t.Context(), key, name, core.Wait(5*time.Millisecond))
		}
		for range 100 {
			debugHold(t.Context(), t, locker, "readers", core.Shared())
		}

		s, body := debugSnapshot(t, httplock.Debug(locker), "/")
		if s.Held != 2100 || len(s.Keys) != 100 || len(s.Waits) != 256 || len(body) > 1<<20 {
			t.Errorf("%d held, %d keys and %d waits in %d bytes", s.Held, len(s.Keys), len(s.Waits), len(body))
		}
		for _, key := range s.Keys {
			if len(key.Holders) > 8 {
				t.Errorf("%.20s lists %d holders", key.Key, len(key.Holders))
			}
		}
	})
}

func TestDebugPageHasNoOutsideAssets(t *testing.T) {
	page := debugAsk(httplock.Debug(debugLocker(t, core.InProcess())), http.MethodGet, "/", "text/html")
	if found := regexp.MustCompile(`https?:|\bsrc=|href="[^d]|url\(|@import`).FindString(page.Body.String()); found != "" {
		t.Errorf("the page has %q", found)
	}
	if policy := page.Header().Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") {
		t.Errorf("the content security policy is %q", policy)
	}
}

func TestDebugNeedsALocker(t *testing.T) {
	defer func() {
		if message := fmt.Sprint(recover()); !strings.Contains(message, "core.New") {
			t.Errorf("the panic is %q", message)
		}
	}()
	httplock.Debug(nil)
}
