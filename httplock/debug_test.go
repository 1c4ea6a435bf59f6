package httplock_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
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

func debugSnapshot(t *testing.T, h http.Handler, target string) (snapshot core.Snapshot, body string) {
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
