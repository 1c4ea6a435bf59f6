//go:build !race

package middleware

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"runtime/metrics"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
)

var fullSize = flag.Bool("full-size", false, "send eight 10 MiB bodies of each shape at once, and watch the heap")

type order struct {
	SKU   string
	Count int
	SKUs  []string
}

// A shape is a body that is costly in one way. Unless it is meant to be refused, it names the SKU "hat".
type shape struct {
	name, contentType string
	open, unit, close string // unit fills the body; # in it is a number that doesn't rise
	status            int    // of Lock, if not 200
	// churns says that the standard library makes garbage all along, so that only
	// the heap tells what is held, and allocation does not.
	churns bool
}

const (
	hatJSON = `{"sku":"hat",`
	hatPart = "--x\nContent-Disposition: form-data; name=sku\n\nhat\n"
)

var shapes = []shape{
	{name: "tiny members", open: hatJSON, unit: `"":0,`, close: `"":0}`},
	{name: "unsorted names", open: hatJSON, unit: `"#":0,`, close: `"":0}`},
	{name: "empty objects", open: hatJSON + `"a":[`, unit: `{},`, close: `{}]}`},
	{name: "small objects", open: hatJSON + `"a":[`, unit: `{"b":{"d":0,"c":0},"a":0,"B":0},`, close: `{}]}`},
	{name: "huge array", open: hatJSON + `"a":[`, unit: `0,`, close: `0]}`},
	{name: "huge string", open: hatJSON + `"a":"`, unit: `:{`, close: `"}`},
	{name: "escapes", open: hatJSON + `"a":"`, unit: `\n\u00e9`, close: `"}`},
	{name: "bad UTF-8", open: hatJSON + `"a":"`, unit: "\xff", close: `"}`},
	{name: "huge name", open: hatJSON + `"`, unit: `a`, close: `":0}`, churns: true},
	{name: "long number", open: hatJSON + `"a":`, unit: `1`, close: `}`},
	{name: "long number in the type", open: hatJSON + `"count":`, unit: `1`, close: `}`, status: 400, churns: true},
	{name: "deep around an array", open: hatJSON + strings.Repeat(`"b":0,"a":{`, 9990) + `"a":[`, unit: `0,`, close: `0]` + strings.Repeat("}", 9991)},
	{name: "deep again and again", open: hatJSON, unit: strings.Repeat(`"":{`, 9990) + strings.Repeat("}", 9990) + ",", close: `"":0}`},
	{name: "too deep", unit: `[`, status: 400},
	{name: "cut short", open: hatJSON, unit: `"é":0,`, status: 400},
	{name: "fault at the end", open: hatJSON, unit: `"é":0,`, close: `}`, status: 400},
	{name: "text after the value", open: `{"sku":"hat"}`, unit: `x`},
	{name: "huge key", open: `{"sku":"`, unit: `:`, close: `"}`, status: 400},

	{name: "tiny fields", contentType: mediaForm, open: "sku=hat", unit: "&a", status: 400},
	{name: "large fields", contentType: mediaForm, open: "sku=hat", unit: "&#=" + strings.Repeat("é+", 400)},
	{name: "huge field", contentType: mediaForm, open: "sku=hat&a=", unit: "\xff"},
	{name: "huge key field", contentType: mediaForm, open: "sku=", unit: "+", status: 400},

	{name: "huge file", contentType: multipartForm, open: hatPart + "--x\nContent-Disposition: form-data; name=a; filename=f\n\n", unit: "\xff;\n", close: "\n--x--"},
	{name: "huge key part", contentType: multipartForm, open: "--x\nContent-Disposition: form-data; name=sku\n\n", unit: "a", close: "\n--x--", status: 400, churns: true},
	{name: "empty parts", contentType: multipartForm, open: hatPart, unit: "--x\n\n\n", close: "--x--", churns: true},
	{name: "tiny parts", contentType: multipartForm, open: hatPart, unit: "--x\nContent-Disposition:form-data;name=#\n\n\n", close: "--x--", churns: true},
	{name: "repeated key part", contentType: multipartForm, unit: hatPart, close: "--x--", churns: true},
	{name: "huge header", contentType: multipartForm, open: hatPart + "--x\nA: ", unit: "a", close: "\n\n" + strings.Repeat("a", 1<<10) + "\n--x--", churns: true},
	{name: "many parameters", contentType: multipartForm, open: hatPart + "--x\nContent-Disposition: form-data", unit: ";#*=a", close: "\n\n\n--x--", status: 429},
}

func (s shape) body(size int) string {
	var body strings.Builder
	body.Grow(size)
	body.WriteString(s.open)
	before, after, numbered := strings.Cut(s.unit, "#")
	for i := uint32(1); body.Len()+len(s.unit)+5+len(s.close) <= size; i++ {
		body.WriteString(before)
		if numbered {
			body.WriteString(strconv.FormatUint(uint64(i*2654435761>>8), 20))
			body.WriteString(after)
		}
	}
	body.WriteString(s.close)
	return body.String()
}

// layered is an adapter that passes a request to the next policy, and at last to handle.
type layered struct {
	rest   []*Policy
	handle func()
}

func (layered) Route() Route  { return Route{Pattern: "/orders"} }
func (layered) Value(any) any { return nil }
func (a layered) Next(w http.ResponseWriter, r *http.Request, _ bool) int {
	if len(a.rest) == 0 {
		a.handle()
		w.WriteHeader(http.StatusOK)
	} else {
		a.rest[0].Serve(layered{a.rest[1:], a.handle}, w, r)
	}
	return 0
}

// server returns a function that sends a body through Idempotent and then Lock, and returns the status.
func (s shape) server(t *testing.T, budget int, handle func()) func(body io.Reader) int {
	l, err := core.New("test", core.InProcess())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close(context.Background()) })
	part := Form("sku")
	if s.contentType == "" {
		part = JSON(func(o order) string { return o.SKU })
	}
	limit := WithBufferBudget(int64(budget))
	policies := []*Policy{NewIdempotent(l, Anyone(), limit), NewLock(l, WithKey("sku", part), WithLockOptions(core.Shared()), limit)}
	return func(body io.Reader) int {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/orders", body)
		r.Header.Set("Content-Type", cmp.Or(s.contentType, mediaJSON))
		r.Header.Set("Idempotency-Key", fmt.Sprintf("%p", r)+time.Now().String())
		layered{policies, handle}.Next(w, r, false)
		return w.Code
	}
}

func (s shape) wantStatus(t *testing.T, got int) {
	if want := cmp.Or(s.status, http.StatusOK); got != want {
		t.Errorf("status %d, want %d", got, want)
	}
}

func allocated(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

// A request gets an eighth of the budget for a body of 10/256 of it. What it never
// allocates cannot be on the heap, whenever the collector runs.
func TestARequestAllocatesLessThanItsShareOfTheBudget(t *testing.T) {
	for _, s := range shapes {
		t.Run(s.name, func(t *testing.T) {
			scale := 16
			if strings.Contains(s.name, "deep") { // the deepest nesting has a fixed cost
				scale = 2
			}
			size, budget := 10<<20/scale, 256<<20/scale
			send, body := s.server(t, budget, func() {}), s.body(size)
			bytes := allocated(func() { s.wantStatus(t, send(strings.NewReader(body))) })
			if t.Logf("%.1f times the body", float64(bytes)/float64(size)); bytes > budget/8 && !s.churns {
				t.Errorf("%d bytes for a body of %d", bytes, len(body))
			}
			if left := buffered.Load(); left != 0 || len(largeScratch) != 0 {
				t.Errorf("%d bytes and %d turns were not returned", left, len(largeScratch))
			}
		})
	}
}

func TestTheBudgetCountsWhatAParseNeeds(t *testing.T) {
	const size = 1 << 20
	for _, s := range shapes {
		want := map[string]int{
			"huge array": 200, "huge string": 200, "huge field": 200, "huge file": 200,
			"tiny members": 429, "escapes": 429, "huge name": 429, "long number in the type": 429, "deep around an array": 429,
			"tiny fields": 429, "huge key field": 429, "huge key part": 429, "tiny parts": 429, "huge header": 429,
		}[s.name]
		if want == 0 {
			continue
		}
		// Three quarters of this are for bodies: enough for one, and little more.
		if got := s.server(t, size*3/2, func() {})(strings.NewReader(s.body(size))); got != want {
			t.Errorf("%s: status %d, want %d", s.name, got, want)
		}
	}
}

func TestALongListOfKeysIsNotCopied(t *testing.T) {
	skus := make([]string, 1<<18)
	for i := range skus {
		skus[i] = "hat"
	}
	part := Fold(JSONEach(func(order) []string { return skus }))
	r := post(t, mediaJSON, "{}")
	if bytes := allocated(func() {
		keys, err := template{name: "sku", parts: []Part{part}}.keys(r)
		if _, other := fingerprintOfParts(r, []Part{part}); len(keys) != 1 || err != nil || other != nil {
			t.Errorf("got %q, %v, %v", keys, err, other)
		}
	}); bytes > len(skus) {
		t.Errorf("%d bytes for %d elements", bytes, len(skus))
	}
}

// A gatedBody keeps its last byte until all the others have come as far.
type gatedBody struct {
	*strings.Reader
	gate func()
}

func (b gatedBody) Read(p []byte) (int, error) {
	if len(p) >= b.Len() {
		b.gate()
	}
	return b.Reader.Read(p)
}

// The heap includes garbage, so its peak depends on the collector's timing, and this is a
// measurement more than a test.
func TestEightLargeBodiesStayWithinTheBudget(t *testing.T) {
	if !*fullSize {
		t.Skip("needs -full-size")
	}
	const size, budget = 10 << 20, 256 << 20
	heap := func() int {
		sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
		metrics.Read(sample)
		return int(sample[0].Value.Uint64() + sample[1].Value.Uint64())
	}
	for _, s := range shapes {
		t.Run(s.name, func(t *testing.T) {
			var requests, read, handled sync.WaitGroup
			read.Add(8)
			handled.Add(8)
			// All eight bodies are held from before the first parse until after the last.
			send, body := s.server(t, budget, func() { handled.Done(); handled.Wait() }), s.body(size)
			runtime.GC()
			before, peak, began := heap(), 0, time.Now()
			for range 8 {
				requests.Go(func() {
					status := send(gatedBody{strings.NewReader(body), sync.OnceFunc(func() { read.Done(); read.Wait() })})
					if s.wantStatus(t, status); status != http.StatusOK {
						handled.Done()
					}
				})
			}
			done := make(chan struct{})
			go func() { requests.Wait(); close(done) }()
			for running := true; running; peak = max(peak, heap()-before) {
				select {
				case <-done:
					running = false
				case <-time.After(time.Millisecond):
				}
			}
			if t.Logf("%d MiB, %v", peak>>20, time.Since(began).Round(time.Millisecond)); peak > budget {
				t.Error("the heap passed the budget")
			}
		})
	}
}
