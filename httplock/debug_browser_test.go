package httplock_test

import (
	"context"
	"html"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/redislease"
	"github.com/tierlock/tierlock/httplock"
)

// debugBrowse opens url in headless Chromium, lets its clock run for a few
// seconds, and returns the markup that is then in the body, and its text.
func debugBrowse(t *testing.T, url string) (markup, text string) {
	t.Helper()
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		if os.Getenv("TIERLOCK_REQUIRE_SERVERS") == "1" {
			t.Fatal(err)
		}
		t.Skip("chromium is not on PATH")
	}
	args := []string{
		"--headless", "--disable-gpu", "--no-first-run", "--user-data-dir=" + t.TempDir(),
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic",
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		"--virtual-time-budget=3500", "--dump-dom", url,
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // or it won't start
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var stderr strings.Builder
	cmd := exec.CommandContext(ctx, chromium, args...)
	cmd.Stderr, cmd.WaitDelay = &stderr, 10*time.Second
	dom, err := cmd.Output()
	if err != nil {
		t.Fatalf("chromium: %v\n%s", err, &stderr)
	}
	_, markup, _ = strings.Cut(string(dom), "<body")
	markup, _, _ = strings.Cut(markup, "<script>\n")
	return markup, html.UnescapeString(regexp.MustCompile(`<[^>]*>`).ReplaceAllString(markup, ""))
}

func debugExpect(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
	if t.Failed() {
		t.Log(got)
	}
}

func TestDebugPageInBrowser(t *testing.T) {
	provider := sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.AlwaysSample()))
	locker := debugLocker(t, core.InProcess(), core.WithTracerProvider(provider), core.WithLease(time.Hour))
	ctx, span := provider.Tracer("test").Start(t.Context(), "request")
	defer span.End()

	// After a hand-off the token is odd, and no double can hold it.
	first, handed := debugHold(ctx, t, locker, "stock:42"), make(chan *core.Guard)
	go func() { handed <- debugHold(ctx, t, locker, "stock:42", core.Named("<u>restock</u>")) }()
	for locker.Snapshot().Waiters == 0 {
		time.Sleep(time.Millisecond)
	}
	if err := first.Unlock(); err != nil {
		t.Fatal(err)
	}
	token := (<-handed).Token()
	if printed := strconv.FormatFloat(float64(token), 'f', -1, 64); token < 1<<53 || printed == strconv.FormatInt(token, 10) {
		t.Fatalf("token %d survives as a double, so this test would prove nothing", token)
	}

	const markupKey = `</script><img src=x onerror="document.body.remove()">&amp;`
	for _, key := range []string{markupKey, "a\u202eb\x00c", "not\xffUTF-8", "库存:🎁"} {
		debugHold(ctx, t, locker, key)
	}
	if _, err := locker.Lock(t.Context(), markupKey, core.Wait(time.Millisecond)); err == nil {
		t.Fatal("got a held key")
	}
	permit, err := locker.Acquire(ctx, "export", 20)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = permit.Unlock() }()

	// The page is behind a login, and its address has a query that must be kept.
	// Its second refresh fails, and the third finds a new key.
	var refreshes atomic.Int32
	debug := httplock.Debug(locker)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "secret" {
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if r.URL.Path != "/some/where/locks" || r.URL.Query().Get("pod") != "7" {
			t.Errorf("the page asked for %s", r.URL)
		}
		if r.URL.Query().Has("format") {
			switch refreshes.Add(1) {
			case 2:
				w.WriteHeader(http.StatusBadGateway)
				return
			case 3:
				debugHold(ctx, t, locker, "taken-later")
			}
		}
		debug.ServeHTTP(w, r)
	}))
	defer server.Close()

	markup, text := debugBrowse(t, "http://ops:secret@"+server.Listener.Addr().String()+"/some/where/locks?pod=7")
	debugExpect(t, text, "tierlock shop", "Held7", "1 of 20 permits held here", "stock:42", "<u>restock</u>", "taken-later", "timeout",
		"token "+strconv.FormatInt(token, 10), "trace "+span.SpanContext().TraceID().String(),
		markupKey, `a\u{202e}b\u{0}c`, `not\xffUTF-8`, "库存:🎁")
	debugExpect(t, markup, `class="good">up<`, `<i class="local"`, `<i class="failed" style="height: `, `role="alert" hidden`)
	if found := regexp.MustCompile(`<img|<u>|undefined|NaN`).FindString(markup); found != "" {
		t.Errorf("the page has %q: %s", found, markup)
	}
}

func TestDebugPageOnABadDay(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{
		MaxRetries: -1, DialerRetries: 1,
		Dialer: func(context.Context, string, string) (net.Conn, error) {
			return nil, net.UnknownNetworkError("<b>unplugged</b>")
		},
	})
	defer rdb.Close()
	locker := debugLocker(t, redislease.New(rdb), core.WithLogger(slog.New(slog.DiscardHandler)))
	for i := 0; locker.Snapshot().Backend.Available && i < 100; i++ {
		debugHold(t.Context(), t, locker, "stock:"+strconv.Itoa(i), core.LocalOnOutage())
	}

	// The service itself fails after the first snapshot.
	var requests atomic.Int32
	debug := httplock.Debug(locker)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) > 2 {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		debug.ServeHTTP(w, r)
	}))
	defer server.Close()

	markup, text := debugBrowse(t, server.URL)
	debugExpect(t, text, "Cannot refresh (HTTP 503)", "<b>unplugged</b>", "stock:0", "degraded")
	debugExpect(t, markup, `class="stale"`, `class="bad">down<`)
}
