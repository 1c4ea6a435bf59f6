package stacktest

import (
	"cmp"
	"net/http"
	"slices"
	"testing"
	"time"

	"go.opentelemetry.io/otel/sdk/trace"
)

// Every framework gives its stock middleware the same settings.
const (
	origin    = "https://shop.example"
	bodyLimit = 16 << 10
	timeLimit = time.Minute // It is reached only on a fake clock.
)

// tracer records spans, as in production, and exports none.
var tracer = trace.NewTracerProvider()

// These are the paths for layouts that mount the route, or rewrite a path to it.
const (
	mountedPath     = "/api/products/42/buy"
	mountedResource = "/api/products/42"
	oldPath         = "/old/42/buy"
)

// suites has every framework under test.
var suites = []suite{
	ginFramework.suite(),
	httplockAroundGin.suite(),
	echo4Framework.suite(),
	echo5Native.suite(),
	echo5Wrapped.suite(),
	muxFramework.suite(),
	chiFramework.suite(),
}

// A framework has middleware of type M and handlers of type H.
type framework[M, H any] struct {
	name    string
	adapter adapter[M]

	// route registers h for POST /products/{id}/buy, behind chain.
	route func(chain []M, h H) http.Handler
	// wrap turns one of the shared handlers into the framework's type.
	wrap func(http.HandlerFunc) H
	// before returns a handler that calls f and then h.
	before func(f func(), h H) H

	stock    []stock[M]     // Each is tried outside and inside tierlock.
	layouts  []layout[M, H] // These are other ways to route than route.
	handlers []handler[H]   // These use the framework's own API.
	traits   trait          // These apply to all its stacks.
}

// A stock is a middleware that tierlock has to work beside.
type stock[M any] struct {
	name       string
	middleware M
	traits     trait
}

// A layout puts tierlock's middleware and a handler into a router.
type layout[M, H any] struct {
	name     string
	route    func(s *site, ours []M, h H) http.Handler
	path     string // The default is /products/42/buy.
	resource string // It names Lock's default key. The default is /products/42.
	traits   trait
}

// A trait says what a stack does, and so which cases apply to it.
type trait uint

const (
	// hasDeadline puts a deadline on the request's context.
	hasDeadline trait = 1 << iota
	// cutsOff answers for a slow handler, which runs on in another goroutine.
	// It cannot pass on a flush, and the manual puts it outside tierlock.
	cutsOff
	// hidesRoute may keep tierlock from learning the route. Lock then needs a
	// named key to let a request in.
	hidesRoute
	// hidesErrors renders a handler's error where tierlock cannot see it.
	hidesErrors
	// hidesAnswers writes past tierlock, so that no answer can be stored.
	hidesAnswers
	// garbles103 takes a 103 for the final status, with or without tierlock.
	garbles103
	// limitsBody turns away a body of more than bodyLimit.
	limitsBody
	// thorough also runs Lock and Idempotent together, and the handlers that cost
	// too much or tell too little to run on every stack. Each stock middleware is
	// part of a thorough stack.
	thorough
)

func (t trait) has(other trait) bool { return t&other == other }

// A suite is a framework with its types erased.
type suite struct {
	name   string
	stacks []stack
}

// A stack is one arrangement of a router and its middleware.
type stack struct {
	name, path, resource string
	traits               trait

	// cases has one entry for each handler that applies. The first is the plain one.
	cases []testCase
}

// A testCase is one handler in one stack.
type testCase struct {
	conduct
	stack *stack
	build func(s *site, p protection) http.Handler
}

// overLimit reports whether the request may be turned away before the handler.
func (c testCase) overLimit() bool {
	return c.stack.traits.has(limitsBody) && len(c.payload.body) > bodyLimit
}

func (f framework[M, H]) suite() suite {
	layouts := []layout[M, H]{f.between("alone", nil, nil, thorough)}
	var all []M
	var allTraits trait
	for _, s := range f.stock {
		m := []M{s.middleware}
		layouts = append(layouts, f.between(s.name+" outside", m, nil, s.traits))
		if !s.traits.has(cutsOff) {
			layouts = append(layouts, f.between(s.name+" inside", nil, m, s.traits))
			all, allTraits = append(all, s.middleware), allTraits|s.traits
		}
	}
	if len(all) > 1 {
		layouts = append(layouts, f.between("all outside", all, nil, allTraits|thorough), f.between("all inside", nil, all, allTraits|thorough))
	}

	result := suite{name: f.name}
	for _, l := range append(layouts, f.layouts...) {
		result.stacks = append(result.stacks, f.stack(l))
	}
	return result
}

func (f framework[M, H]) between(name string, outer, inner []M, traits trait) layout[M, H] {
	return layout[M, H]{name: name, traits: traits, route: func(_ *site, ours []M, h H) http.Handler {
		return f.route(slices.Concat(outer, ours, inner), h)
	}}
}

func (f framework[M, H]) stack(l layout[M, H]) stack {
	st := stack{
		name:     l.name,
		path:     cmp.Or(l.path, "/products/42/buy"),
		resource: cmp.Or(l.resource, "/products/42"),
		traits:   l.traits | f.traits,
	}
	add := func(c conduct, h H) {
		if !st.traits.has(c.needs) || st.traits&c.avoids != 0 {
			return
		}
		st.cases = append(st.cases, testCase{c, &st, func(s *site, p protection) http.Handler {
			return l.route(s, f.adapter.chain(s.locker, p), f.before(s.enter, h))
		}})
	}
	for _, h := range sharedHandlers {
		add(h.conduct, f.wrap(h.serve))
	}
	for _, h := range f.handlers {
		add(h.conduct, h.serve)
	}
	return st
}

// eachStack runs test for every stack of every framework.
func eachStack(t *testing.T, test func(*testing.T, stack)) {
	t.Parallel()
	for _, suite := range suites {
		t.Run(suite.name, func(t *testing.T) {
			t.Parallel()
			for _, st := range suite.stacks {
				t.Run(st.name, func(t *testing.T) { test(t, st) })
			}
		})
	}
}

// eachCase runs check for every handler in every stack, with each protection.
func eachCase(t *testing.T, check func(*site, testCase, []protection) error) {
	eachStack(t, func(t *testing.T, st stack) {
		shared := openSite(t)
		for _, c := range st.cases {
			t.Run(c.name, func(t *testing.T) {
				run := func(t *testing.T, s *site) {
					if err := check(s, c, st.protections()); err != nil {
						t.Error(err)
					}
				}
				if c.needs.has(hasDeadline) {
					onFakeClock(t, run)
				} else {
					run(t, shared)
				}
			})
		}
	})
}
