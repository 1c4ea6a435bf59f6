package adaptertest_test

import (
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/adaptertest"
)

type wrapper = func(http.Handler) http.Handler

// An adapter is the least that a stranger would write for a ServeMux, with a flaw
// that can be switched on.
type adapter struct {
	flaw string
	next http.Handler
	w    http.ResponseWriter
	r    *http.Request
}

func (a adapter) Route() middleware.Route {
	_, path, routed := strings.Cut(a.r.Pattern, " ")
	if !routed {
		return middleware.Route{NotFound: true, Certain: a.flaw == "takes a fallback for a 404"}
	}
	route := middleware.Route{Pattern: path}
	for segment := range strings.SplitSeq(path, "/") {
		if name := strings.Trim(segment, "{.}"); name != segment {
			value := a.r.PathValue(name)
			if a.flaw == "leaves parameters encoded" {
				value = url.PathEscape(value)
			}
			route.Params = append(route.Params, middleware.RouteParam{Name: name, Value: value})
		}
	}
	return route
}

func (adapter) Value(any) any { return nil }

func (a adapter) Next(w http.ResponseWriter, r *http.Request, _ bool) int {
	switch a.flaw {
	case "writes past the buffer":
		w = a.w
	case "keeps the old context":
		r = r.WithContext(a.r.Context())
	case "runs the handler twice":
		a.next.ServeHTTP(w, r)
	}
	a.next.ServeHTTP(w, r)
	return http.StatusOK
}

func harness(flaw string) adaptertest.Harness[wrapper] {
	adapt := func(p *middleware.Policy) wrapper {
		return func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if p.Covers(r.Method) || flaw == "covers every method" {
					p.Serve(adapter{flaw, next, w, r}, w, r)
				} else {
					next.ServeHTTP(w, r)
				}
			})
		}
	}
	return adaptertest.Harness[wrapper]{
		Lock: func(l *core.Locker, opts ...middleware.LockOption) wrapper {
			return adapt(middleware.NewLock(l, opts...))
		},
		Idempotent: func(l *core.Locker, caller middleware.Part, opts ...middleware.IdempotentOption) wrapper {
			return adapt(middleware.NewIdempotent(l, caller, opts...))
		},
		Build: func(app adaptertest.App[wrapper]) http.Handler {
			mux := http.NewServeMux()
			handle := func(pattern string, h http.Handler) {
				for _, wrap := range slices.Backward(app.Middleware) {
					h = wrap(h)
				}
				mux.Handle(pattern, h)
			}
			for _, route := range app.Routes {
				handle(route.Method+" "+route.Path, route.Handler)
			}
			if app.NotFound != nil {
				handle("/", app.NotFound)
			}
			return mux
		},
	}
}

const flawVariable = "ADAPTERTEST_FLAW"

func TestAnAdapter(t *testing.T) { adaptertest.Run(t, harness(os.Getenv(flawVariable))) }

func TestTheSuiteFailsABrokenAdapter(t *testing.T) {
	for flaw, caughtBy := range map[string]string{
		"takes a fallback for a 404": "AFallbackRunsOncePerKey",
		"leaves parameters encoded":  "TheDefaultKeyIsTheSameEverywhere",
		"writes past the buffer":     "AKeyRunsOnce",
		"keeps the old context":      "WhichAnswersAreStored",
		"runs the handler twice":     "WritesToOneResourceTakeTurns",
		"covers every method":        "MethodsAndSkip",
	} {
		t.Run(flaw, func(t *testing.T) {
			// A failure cannot be taken back, so the suite runs in another process.
			cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestAnAdapter$/^"+caughtBy+"$")
			cmd.Env = append(os.Environ(), flawVariable+"="+flaw)
			if output, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(output), "--- FAIL: TestAnAdapter/"+caughtBy) {
				t.Errorf("the suite ended with %v:\n%s", err, output)
			}
		})
	}
}
