package main

import (
	"errors"
	"net/http"
	"reflect"
	"strconv"
	"strings"
)

func post(contentType, body string) request {
	return request{method: http.MethodPost, target: "/orders/", contentType: contentType, body: body}
}

func (r request) idempotent(id string) request {
	return r.with("User", "ann é").with("Idempotency-Key", `"a, `+id+`"`)
}

// replayChecks has a request for each way in which a fingerprint is made. A
// version that made another would answer the retry with a 422.
func replayChecks() []check {
	const json, form = "application/json", "application/x-www-form-urlencoded"
	const document = `{"sku": "h\u0061t é\n", "n": [1.0, 2e3, -0, null, true], "a": {"z": {}, "b": []}}`
	parts := strings.Join([]string{
		"--cut", `Content-Disposition: form-data; name="sku"`, "", "hat",
		"--cut", `Content-Disposition: form-data; name="photo"; filename="hat.png"`, "Content-Type: image/png", "", "\x89PNG",
		"--cut--", "",
	}, "\r\n")
	order := post(json, document)
	return []check{
		{"HTTP replays with no body", replays(request{method: http.MethodDelete, target: "/orders/Caf%C3%A9/a%2Fb"}, http.StatusOK)},
		{"HTTP replays with a query", replays(request{method: http.MethodPut, target: "/orders/?b=2&a=%31&b=1+1"}, http.StatusOK)},
		{"HTTP replays with a malformed query", replays(request{method: http.MethodPut, target: "/orders/?a=%zz"}, http.StatusOK)},
		{"HTTP replays with JSON", replays(order, http.StatusCreated)},
		{"HTTP replays with malformed JSON", replays(post(json, `{"sku": `), http.StatusBadRequest)},
		{"HTTP replays with JSON labelled as a form", replays(post(form, document), http.StatusCreated)},
		{"HTTP replays with a form", replays(post(form, "sku=h%61t&n=2&n=1+1"), http.StatusCreated)},
		{"HTTP replays with a multipart form", replays(post("multipart/form-data; boundary=cut", parts), http.StatusCreated)},
		{"HTTP replays with other multipart", replays(post("multipart/mixed; boundary=cut", parts), http.StatusCreated)},
		{"HTTP replays with bytes", replays(post("application/octet-stream", "\x00\xff"), http.StatusCreated)},
		{"HTTP replays a server error", replays(order, http.StatusBadGateway)},
		{"HTTP refuses another request with the key", func(a, b *process, id string) error {
			return errors.Join(
				a.wantStatus(order.idempotent(id), http.StatusCreated),
				b.wantStatus(post(json, "{}").idempotent(id), http.StatusUnprocessableEntity))
		}},
		{"HTTP knows that a response was not stored", func(a, b *process, id string) error {
			// The body is chunked, and so ends only after the record is saved.
			return errors.Join(
				a.wantStatus(order.idempotent(id).with("Oversize", "yes"), http.StatusCreated),
				b.wantStatus(order.idempotent(id), http.StatusGone))
		}},
		{"HTTP sees a running request", func(a, b *process, id string) error {
			return a.whilePaused(
				func() error { return a.wantStatus(order.idempotent(id).with("Pause", "yes"), http.StatusCreated) },
				func() error { return b.wantStatus(order.idempotent(id), http.StatusConflict) })
		}},
	}
}

// replays checks that b answers a retry of r with a's status, headers and body.
func replays(r request, status int) func(a, b *process, id string) error {
	return func(a, b *process, id string) error {
		r := r.idempotent(id).with("Status", strconv.Itoa(status))
		want, err := a.send(r, status)
		if err != nil {
			return err
		}
		got, err := b.send(r, status)
		if err != nil {
			return err
		}
		want.header.Set("Idempotent-Replayed", "true")
		want.header["Date"] = got.header["Date"]
		if !reflect.DeepEqual(got, want) {
			return incompatible("the retry's response", got, want)
		}
		return nil
	}
}
