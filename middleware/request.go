package middleware

import (
	"bytes"
	"context"
	"net/http"
	"slices"
)

// A Request is what [Func], [WithKeys] and [WithSkip] read, in any framework.
// What they read of the body, the handler can read again. They must not keep
// the Request after they return.
type Request struct {
	*http.Request
	x *exchange
}

// Route returns the route's path as it was registered, such as "/products/:id".
func (r *Request) Route() string { return r.x.route.Pattern }

// Param returns a path parameter with percent-encoding undone, or "".
func (r *Request) Param(name string) string {
	value, _ := r.param(name)
	return value
}

func (r *Request) param(name string) (string, bool) {
	for _, param := range slices.Backward(r.x.route.Params) {
		if param.Name == name {
			return param.Value, true
		}
	}
	return "", false
}

// Value returns what earlier middleware stored under key, with the framework's
// c.Set or else in the request's context, or nil.
func (r *Request) Value(key any) any {
	if value := r.x.adapter.Value(key); value != nil {
		return value
	}
	return r.Context().Value(key)
}

// Body returns the whole body, which the caller must not change. Its error, as
// for a body over the limit of [WithMaxBody], is a [Refusal] to pass on.
func (r *Request) Body() ([]byte, error) { return r.x.body.whole() }

// plainBody is Body for a part that parses it. A compressed body is refused,
// since the handler would read other bytes.
func (r *Request) plainBody() ([]byte, error) {
	data, err := r.Body()
	// Some middleware decompresses the body and leaves its Content-Encoding.
	if r.Header.Get("Content-Encoding") != "" && bytes.HasPrefix(data, []byte("\x1f\x8b")) {
		return nil, invalidKey("The body is compressed, and this route takes it only without Content-Encoding.")
	}
	return data, err
}

// An exchange is one request on its way through one Policy. It is a single
// allocation, and is never pooled: a handler's stray goroutine may still hold
// its writer, and must not reach another request through it.
type exchange struct {
	Request
	policy   *Policy
	adapter  Adapter
	route    Route
	original *http.Request
	inner    http.Request // the copy that parts and the handler get
	body     body
	response recorder
	scope    scope
	hold     hold
	holdRoom [1]*hold // for scope.holds
}

func newExchange(p *Policy, a Adapter, route Route, w http.ResponseWriter, r *http.Request) *exchange {
	x := &exchange{policy: p, adapter: a, route: route, original: r, inner: *r}
	x.Request = Request{Request: &x.inner, x: x}
	x.scope.requestURI = r.RequestURI
	x.response.client = w
	x.response.limit, x.response.buffer.budget = p.maxResponse, p.budget
	x.body.open(&x.inner, p.limits)
	return x
}

// pass runs the handler as if tierlock weren't there.
func (x *exchange) pass() {
	if x.body.touched() {
		x.body.handOver()
		x.original.Body = &x.body
	}
	x.adapter.Next(x.response.client, x.original, false)
}

// run runs the handler into the response buffer, and returns what
// [Adapter.Next] does.
func (x *exchange) run(ctx context.Context, store bool) int {
	x.inner = *x.inner.WithContext(ctx)
	x.body.handOver()
	x.response.keeps = store
	x.response.start()
	return x.adapter.Next(&x.response, &x.inner, store)
}

// close runs last, also after a panic.
func (x *exchange) close() {
	x.response.discard()
	x.body.buffer.refund()

	// Outer tracing reads the pattern that an inner ServeMux set, and the
	// server removes the temporary files of its own request's form.
	if x.original.Pattern != x.inner.Pattern && x.inner.Pattern != "" {
		x.original.Pattern = x.inner.Pattern
	}
	if x.original.Form == nil && x.inner.Form != nil {
		x.original.Form, x.original.PostForm = x.inner.Form, x.inner.PostForm
	}
	if x.original.MultipartForm == nil && x.inner.MultipartForm != nil {
		x.original.MultipartForm = x.inner.MultipartForm
	}
}
