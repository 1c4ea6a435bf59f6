package middleware

import (
	"net/http"

	"github.com/tierlock/tierlock/core"
)

// An Adapter shows a [Policy] one request as a web framework sees it.
type Adapter interface {
	// Route says where the router sends the request.
	Route() Route

	// Value returns what middleware stored under key in the framework's own
	// per-request store, or nil.
	Value(key any) any

	// Next runs the rest of the chain with w and r, at most once. If the
	// request needs no protection, they are the ones given to [Policy.Serve].
	//
	// With store set, the response is to be stored, so Next writes to w what
	// the framework would render later, if it can. Should nothing be written,
	// the result is the status that the client will get with an empty body, or
	// 0 if the answer is left to outer middleware.
	Next(w http.ResponseWriter, r *http.Request, store bool) (status int)
}

// A PartialReporter is an [Adapter] for a framework in which outer middleware may
// add to a response that the handler has begun, such as by rendering its errors.
type PartialReporter interface {
	// Partial is called after [Adapter.Next]. If it reports true, the response
	// is not replayed.
	Partial() bool
}

// A Route is a router's verdict on a request. The zero Route says that the
// verdict cannot be known.
type Route struct {
	// NotFound says that no route matches. The request is still protected, since
	// later middleware or a handler for unknown paths may serve it.
	NotFound bool
	// Certain adds to NotFound that nothing but the router's own 404, 405 or
	// redirect can answer, so the request needs no protection.
	Certain bool
	// MayRewrite adds to NotFound that later middleware rewrites paths, so the
	// request's own path says nothing about its key.
	MayRewrite bool
	// Pattern is the path as registered. A parameter in it is spelled :name,
	// *name, *, {name}, {name...} or {name:regexp}.
	Pattern string
	// Params are in the order of Pattern, with percent-encoding undone.
	Params []RouteParam
	// Prefix is what was stripped from the path before the router saw it, with
	// percent-encoding undone.
	Prefix string
	// Rest is the end of the path, with percent-encoding undone, if Pattern
	// hands it to a mounted handler whose own routes cannot be seen.
	Rest string
	// Err says why no request can be protected here, and what to change.
	Err error
}

// A RouteParam is one parameter of a [Route].
type RouteParam struct{ Name, Value string }

// A Policy is one Lock, Limit or Idempotent middleware, apart from any framework.
// It is safe for concurrent use.
type Policy struct {
	limits
	locker  *core.Locker
	covers  func(method string) bool
	protect func(*exchange) error // an error is a refusal: the handler has not run
	log     routeLog
}

func newPolicy(l *core.Locker) *Policy {
	if l == nil {
		panic("tierlock: the Locker is nil; make one with core.New")
	}
	return &Policy{locker: l, limits: defaultLimits}
}

// Covers reports whether the policy applies to requests with this method.
// An adapter passes the others on by itself.
func (p *Policy) Covers(method string) bool { return p.covers(method) }

// Serve handles a request that the policy covers. It either calls a.Next or
// answers on w.
func (p *Policy) Serve(a Adapter, w http.ResponseWriter, r *http.Request) {
	route := a.Route()
	if route.NotFound && route.Certain {
		a.Next(w, r, false)
		return
	}

	x := newExchange(p, a, route, w, r)
	defer x.close()
	if p.skip != nil && p.skip(&x.Request) {
		x.pass()
	} else if err := p.protect(x); err != nil {
		x.refuse(err)
	}
}

// methodQuery is a read that has a body.
const methodQuery = "QUERY"

// unsafeMethod reports whether HTTP lets the method change anything.
func unsafeMethod(method string) bool {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace, methodQuery:
		return false
	}
	return true
}
