package httplock_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/batch"
	"github.com/tierlock/tierlock/core/redislease"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
)

const desktop, phone = 1200, 360

func TestDebugPageInBrowser(t *testing.T) {
	b := startBrowser(t)
	for name, test := range map[string]func(*testing.T, *browser){
		"names the holder":       pageNamesTheHolder,
		"keeps text as text":     pageKeepsTextAsText,
		"finds any key":          pageFindsAnyKey,
		"looks up records":       pageLooksUpRecords,
		"keeps the user's place": pageKeepsTheUsersPlace,
		"on a bad day":           pageOnABadDay,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, b)
		})
	}
}

var debugTracers = sdktrace.NewTracerProvider()

// debugProcess is a Locker that stands for one process of a traced service.
func debugProcess(t *testing.T, store core.Backend, name string) *core.Locker {
	return debugLocker(t, store, core.WithInstance(name), core.WithTracerProvider(debugTracers), core.WithLease(time.Hour),
		core.WithLogger(slog.New(slog.DiscardHandler)))
}

func debugRequest(t *testing.T) (ctx context.Context, traceID string) {
	ctx, span := debugTracers.Tracer("test").Start(t.Context(), "request")
	return ctx, span.SpanContext().TraceID().String()
}

// debugWait starts a call, and returns once it is among the Locker's waiters.
func debugWait(locker *core.Locker, call func()) {
	before := locker.Snapshot().Waiters
	go call()
	for locker.Snapshot().Waiters == before {
		time.Sleep(time.Millisecond)
	}
}

func debugQueueFor(ctx context.Context, locker *core.Locker, key string) {
	debugWait(locker, func() {
		_ = locker.Do(ctx, key, func(context.Context) error { return nil }, core.Wait(time.Hour))
	})
}

func debugPermit(ctx context.Context, t *testing.T, locker *core.Locker, key string, limit int) {
	t.Helper()
	permit, err := locker.Acquire(ctx, key, limit)
	must(t, err)
	t.Cleanup(func() { _ = permit.Unlock() })
}

func debugServe(t *testing.T, h http.Handler) (url string) {
	server := httptest.NewServer(h)
	t.Cleanup(server.Close)
	return server.URL
}

func keyRow(key string) string { return fmt.Sprintf(`#keys tr[data-id$=" %s"]`, key) }

// fits checks that nothing needs scrolling sideways.
func (p *tab) fits(width int) {
	p.t.Helper()
	if wide := p.eval(fmt.Sprintf(`[...document.querySelectorAll("body *")].filter(node => node.getBoundingClientRect().right > %d)
		.map(node => node.outerHTML.slice(0, 100))`, width)); wide != "" {
		p.t.Errorf("off a screen of %d pixels: %s", width, wide)
	}
}

func pageNamesTheHolder(t *testing.T, b *browser) {
	store := core.InProcess()
	web1, web2, web3 := debugProcess(t, store, "web-1"), debugProcess(t, store, "web-2"), debugProcess(t, store, "web-3")
	holding, holderTrace := debugRequest(t)
	waiting, waiterTrace := debugRequest(t)
	debugHold(holding, t, web1, "stock:42")
	debugQueueFor(waiting, web3, "stock:42")
	debugQueueFor(t.Context(), web2, "stock:42")

	debugPermit(holding, t, web1, "export", 3)
	debugPermit(holding, t, web1, "export", 3)
	debugPermit(waiting, t, web2, "export", 3)
	debugWait(web2, func() { _, _ = web2.Acquire(t.Context(), "export", 3, core.Wait(time.Hour)) })

	// Three callers share a batch that runs on, and a fourth waits for the next.
	gate, running := debugHold(t.Context(), t, web2, "stock:7"), make(chan struct{})
	sales := batch.New(web2, func(ctx context.Context, _ string, in []int) ([]int, error) {
		if len(in) == 3 {
			close(running)
		}
		<-ctx.Done()
		return in, nil
	}, batch.Named("sell"))
	sell := func() { _, _ = sales.Do(t.Context(), "stock:7", 1) }
	for range 3 {
		debugWait(web2, sell)
	}
	must(t, gate.Unlock())
	<-running
	debugWait(web2, sell)

	p := b.open(t, debugServe(t, httplock.Debug(web2)), desktop)
	for _, width := range []int{desktop, phone} {
		p.resize(width)
		p.shows("header", "tierlock shop", "web-2")
		p.shows(keyRow("stock:42"), "web-1 holds it trace "+holderTrace+" then web-3 web-2 this process")
		p.shows(keyRow("export"), "1 of 3 permits held here", "web-1 holds 2 permits")
		p.shows(keyRow("stock:7"), "web-2 this process", "sell batch of 3")
		p.shows("#waiting-now", "3 callers are waiting now")
		p.lacks("body", "Nobody has waited")
		p.fits(width)
		p.picture(fmt.Sprint("holders-", width))
	}

	// One click shows the whole queue, and a second selects a trace ID.
	p.click(keyRow("stock:42") + " a")
	p.shows(keyRow("stock:42"), "web-3 waits, number 1 trace "+waiterTrace, "web-2 this process waits, number 2")
	p.click(keyRow("stock:42") + " .trace")
	p.await("getSelection().toString() === " + literal(holderTrace))
	p.fits(phone)
	p.picture("queue-phone")
}

func pageKeepsTextAsText(t *testing.T, b *browser) {
	const markup = `</script><img src=x onerror="document.body.remove()">&amp;`
	store := core.InProcess()
	locker := debugProcess(t, store, "<u>here</u>\xfe")
	other := debugProcess(t, store, markup+strings.Repeat("w", 150)+"\u202e")
	ctx, traceID := debugRequest(t)
	debugHold(ctx, t, other, "elsewhere")
	debugQueueFor(ctx, locker, "elsewhere")

	// After a hand-off the token is odd, and no double can hold it.
	first, handed := debugHold(ctx, t, locker, "stock:42"), make(chan *core.Guard)
	debugWait(locker, func() { handed <- debugHold(ctx, t, locker, "stock:42", core.Named("<u>restock</u>")) })
	must(t, first.Unlock())
	token := (<-handed).Token()

	for _, key := range []string{markup, "a\u202eb\x00c\n", "not\xffUTF-8", "库存:🎁"} {
		debugHold(ctx, t, locker, key)
	}
	if _, err := locker.Lock(t.Context(), markup, core.Wait(time.Millisecond)); err == nil {
		t.Fatal("got a held key")
	}

	// The page is behind a login, and its address has a query that must be kept.
	debug := httplock.Debug(locker)
	url := debugServe(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "secret" {
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		if r.URL.Path != "/some/where/locks" || r.URL.Query().Get("pod") != "7" {
			t.Errorf("the page asked for %s", r.URL)
		}
		debug.ServeHTTP(w, r)
	}))
	p := b.open(t, strings.Replace(url, "//", "//ops:secret@", 1)+"/some/where/locks?pod=7", phone)
	p.shows("header", `<u>here</u>\xfe`)
	p.shows(keyRow("elsewhere"), markup, `w\u{202e}`)
	p.shows("#keys", "<u>restock</u>", "token "+strconv.FormatInt(token, 10), "trace "+traceID, `a\u{202e}b\u{0}c\u{a}`, `not\xffUTF-8`, "库存:🎁")
	p.shows("#waits", markup, "timeout")
	p.await(`document.querySelector("#chart i.failed").offsetHeight > 0 && !document.querySelector("img, u")`)
	p.lacks("body", "undefined", "NaN", "null")
	p.fits(phone)
	p.picture("text-phone")

	p.click(`#keys a[href*="202e"]`)
	p.shows("#keys-title", "Keys found")
	p.shows("#keys", `a\u{202e}b\u{0}c\u{a}`)
	p.fill("#find", "<img")
	p.shows("#keys", markup)
}

func pageFindsAnyKey(t *testing.T, b *browser) {
	store := core.InProcess()
	web1, web2 := debugProcess(t, store, "web-1"), debugProcess(t, store, "web-2")
	ctx, traceID := debugRequest(t)
	debugHold(ctx, t, web1, "stock:42")
	for i := range 131 {
		debugHold(t.Context(), t, web2, fmt.Sprintf("cart:%03d", i))
	}

	p := b.open(t, debugServe(t, httplock.Debug(web2)), desktop)
	p.shows("#listed", "Showing 8 of 131 keys.")
	p.click("#more")
	p.shows("#listed", "Showing 100 of 131 keys.")
	p.lacks("#keys", "cart:130")

	p.fill("#find", "CART:13")
	p.shows(keyRow("cart:130"), "web-2 this process")
	p.lacks("#keys", "cart:000")

	// A search is answered even while the page is paused.
	p.click("#pause")
	p.fill("#find", " stock:42 ")
	p.shows(keyRow("stock:42"), "web-1 holds it trace "+traceID)
	p.picture("found")
	p.fill("#find", "stock:43")
	p.shows("#search", "No process holds or waits for exactly this key.")
}

func pageLooksUpRecords(t *testing.T, b *browser) {
	const body = "card 4111"
	store := core.InProcess()
	web1, web2 := debugProcess(t, store, "web-1"), debugProcess(t, store, "web-2")
	ctx, traceID := debugRequest(t)
	started, finish := make(chan struct{}), make(chan struct{})
	pay := httplock.Idempotent(web1, middleware.Header("X-User"))(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		close(started)
		select {
		case <-finish:
		case <-ctx.Done():
		}
		fmt.Fprint(w, body)
	}))
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/pay", nil)
	r.Header.Set("X-User", "ada")
	r.Header.Set("Idempotency-Key", "pay-1")
	go pay.ServeHTTP(httptest.NewRecorder(), r)
	<-started
	if _, _, err := web1.Once(ctx, "invoice:9", nil, func(context.Context) ([]byte, error) { return nil, errors.New("no answer") }); err == nil {
		t.Fatal("the attempt did not fail")
	}

	debug := httplock.Debug(web2)
	p := b.open(t, debugServe(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.RequestURI, "ada") {
			t.Errorf("an access log would have the caller: %s", r.RequestURI)
		}
		debug.ServeHTTP(w, r)
	})), desktop)
	p.fill("#record-key", "pay-1")
	p.click("#lookup button")
	p.shows("#record", "absent")
	p.fill("#caller", "ada")
	p.lacks("#record", "absent")
	p.click("#lookup button")
	p.shows("#record", "running", "Began ", "trace "+traceID)
	close(finish)
	p.shows("#record", "done", "Began ", "Kept for another", "trace "+traceID)
	p.lacks("body", body)
	p.picture("record")

	p.resize(phone)
	p.eval(element("#kind") + `.value = "once_key"`)
	p.fill("#record-key", "invoice:9")
	p.click("#lookup button")
	p.shows("#record", "unknown")
	p.fits(phone)
	p.picture("record-phone")
}

func pageKeepsTheUsersPlace(t *testing.T, b *browser) {
	locker := debugProcess(t, core.InProcess(), "web-1")
	ctx, traceID := debugRequest(t)
	long := strings.Repeat("k", core.MaxKeyLen)
	debugHold(ctx, t, locker, long)
	debugHold(ctx, t, locker, "stock:42")

	p := b.open(t, debugServe(t, httplock.Debug(locker)), desktop)
	scrolled := element(keyRow(long)+" .key") + ".scrollTop"
	p.click("#find")
	p.pressTab()
	p.eval(scrolled + " = 40")

	// The long key's row is passed by another, and then passes that.
	for _, key := range []string{"stock:42", long} {
		debugQueueFor(t.Context(), locker, key)
		p.await(element("#keys tr") + " === " + element(keyRow(key)))
		if got := p.eval(scrolled + ` + " " + document.activeElement.textContent.length`); got != "40 1024" {
			t.Errorf("the scroll position, and the length of the text in focus, are %s", got)
		}
	}

	p.pressTab()
	p.await("getSelection().toString() === " + literal(traceID))
	p.shows("header", "Paused at", "Resume")
	p.click("#pause")
	debugHold(ctx, t, locker, "taken-later")
	p.shows("#keys", "taken-later")
}

func pageOnABadDay(t *testing.T, b *browser) {
	store := miniredis.RunT(t)
	rdb := redis.NewClient(&redis.Options{Addr: store.Addr()})
	t.Cleanup(func() { _ = rdb.Close() })
	locker := debugProcess(t, redislease.New(rdb), "web-1")
	var dead atomic.Bool
	debug := httplock.Debug(locker)
	p := b.open(t, debugServe(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if dead.Load() {
			panic(http.ErrAbortHandler)
		}
		debug.ServeHTTP(w, r)
	})), desktop)
	p.shows("#store", "up")

	// The store stops while the service is quiet, and the page paused.
	p.click("#pause")
	store.Close()
	p.shows("#outage", "The back end has been down since")
	p.click("#pause")
	debugHold(t.Context(), t, locker, "stock:42", core.LocalOnOutage(), core.Named("restock"))
	p.shows("#store", "down", "since")
	p.shows("#last-error", "Last error, at ", "refused")
	p.shows("#keys", "degraded")
	p.fill("#find", "stock:43")
	p.shows("#search", "The store did not say")
	p.picture("outage")

	// The service dies while text is selected.
	p.eval("document.activeElement.blur()")
	p.eval("getSelection().selectAllChildren(" + element("#last-error") + ")")
	p.shows("header", "Paused at")
	dead.Store(true)
	p.shows("#trouble", "Cannot refresh", "stale")
	p.await(`getSelection().toString().startsWith("Last error")`)
	p.picture("stale")
	dead.Store(false)
	p.await(element("#trouble") + ".hidden")
}
