package adaptertest

import (
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"strings"
	"testing"

	"github.com/tierlock/tierlock/middleware/internal/rig"
)

// A sending is one way to put a request on the wire.
type sending struct{ query, contentType, body string }

func asJSON(body string) sending { return sending{"", "application/json", body} }

func asForm(body string) sending { return sending{"", "application/x-www-form-urlencoded", body} }

// asMultipart takes names and values, and picks a new boundary each time.
func asMultipart(fields ...string) sending {
	var body strings.Builder
	w := multipart.NewWriter(&body)
	for i := 0; i < len(fields); i += 2 {
		create := w.CreateFormField
		if name, file, ok := strings.Cut(fields[i], ";"); ok {
			create = func(string) (io.Writer, error) { return w.CreateFormFile(name, file) }
		}
		part, _ := create(fields[i])
		_, _ = io.WriteString(part, fields[i+1])
	}
	_ = w.Close()
	return sending{"", w.FormDataContentType(), body.String()}
}

func whichRetriesAreTheSameRequest(t *testing.T, s stack) {
	order := asJSON(`{"sku":"é","n":9007199254740992,"to":{"a":[1,2],"b":null}}`)
	upload := asMultipart("a", "1", "a", "2", "f;x.txt", "data")
	same := [][2]sending{
		{order, asJSON("{\r\n\t\"to\": {\"b\": null, \"a\": [ 1, 2 ]},\n \"n\": 9007199254740992, \"sku\": \"\\u00e9\"}\n")},
		{order, {"", "Application/JSON; charset=UTF-8", order.body}},
		{{"", "application/merge-patch+json", `{"a":1,"b":2}`}, {"", "application/merge-patch+json", `{"b":2,"a":1}`}},
		{asForm(`{"a":1,"b":2}`), asForm(`{"b":2, "a":1}`)}, // as curl -d sends it
		{{query: "?a=1&b=x+y&a=2"}, {query: "?b=x%20y&a=1&a=2"}},
		{asForm("a=1&b=x+y"), asForm("b=x%20y&a=1")},
		{upload, asMultipart("f;x.txt", "data", "a", "1", "a", "2")},
		{asJSON(`{"a":`), asJSON(`{"a":`)},
	}
	different := [][2]sending{
		{order, asJSON(strings.Replace(order.body, "992", "993", 1))},
		{order, asJSON(strings.Replace(order.body, "1,2", "2,1", 1))},
		{order, asJSON(strings.Replace(order.body, `,"b":null`, "", 1))},
		{asJSON(`{"a":1}`), asJSON(`{"a":"1"}`)},
		{asJSON(`{"a":1,"a":2}`), asJSON(`{"a":2,"a":1}`)},
		{asJSON(`{"a":1,"A":2}`), asJSON(`{"A":2,"a":1}`)},
		{asJSON(`"\ud800"`), asJSON(`"\ud801"`)},
		{asJSON("\"\xfe\""), asJSON("\"\xff\"")},
		{asJSON(`{"a":1} 1`), asJSON(`{"a":1} 2`)},
		{asJSON(`{"a":`), asJSON(`{"a": `)},
		{asForm(`{"a":"x+y"}`), asForm(`{"a":"x y"}`)},
		{{query: "?a=1&a=2"}, {query: "?a=2&a=1"}},
		{{query: "?a=%zz"}, {query: "?a=%zy"}},
		{{query: "?a=1;b=1"}, {query: "?a=1;b=2"}},
		{asForm("a=1"), {query: "?a=1"}},
		{asForm("a=1&b=%"), asForm("a=1&b=%%")},
		{upload, asMultipart("a", "2", "a", "1", "f;x.txt", "data")},
		{upload, asMultipart("a", "1", "a", "2", "f;y.txt", "data")},
		{upload, asMultipart("a", "1", "a", "2", "f;x.txt", "date")},
		{{"", "text/plain", "a b"}, {"", "text/plain", "a  b"}},
	}
	l := rig.NewLocker(t)
	srv := s.serve(t, layers{idempotent(l.Locker)}, routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(w, r.Body)
	}})
	for i, pair := range append(same, different...) {
		send := func(s sending) rig.Response {
			res := srv.Do(buy+s.query, s.body, fmt.Sprint(key, i), "Content-Type: "+s.contentType)
			res.Request = fmt.Sprintf("%q", s)
			return res
		}
		send(pair[0]).Want(200, pair[0].body)
		if i < len(same) {
			send(pair[1]).Want(200, pair[0].body).WantReplayed(true)
		} else {
			send(pair[1]).WantRefusal(422, "idempotency_key_reused")
		}
	}
}

func aBodyThatEarlierMiddlewareHasRead(t *testing.T, s stack) {
	l, runs := rig.NewLocker(t), new(rig.Counter)
	csrf := before(func(_ http.ResponseWriter, r *http.Request) { r.FormValue("token") })
	srv := s.serve(t, layers{csrf, idempotent(l.Locker)}, routes{buyRoute: runs.Serve})
	for i, forms := range [][3]sending{
		{asForm("a=1&b=2"), asForm("b=2&a=1"), asForm("a=1&b=3")},
		{asMultipart("a", "1", "f;x", "2"), asMultipart("f;x", "2", "a", "1"), asMultipart("a", "1", "f;x", "3")},
	} {
		send := func(s sending) rig.Response {
			return srv.Do(buy, s.body, fmt.Sprint(key, i), "Content-Type: "+s.contentType)
		}
		send(forms[0]).WantReplayed(false)
		send(forms[1]).WantReplayed(true)
		send(forms[2]).WantRefusal(422, "idempotency_key_reused")
	}

	drain := before(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) })
	s.serve(t, layers{drain, idempotent(l.Locker)}, routes{buyRoute: runs.Serve}).Do(buy, "{}", key).WantRefusal(500, "misconfigured")
	rig.Want(t, "advice in the log", l.Logged("put tierlock before it"), 1)
	rig.Want(t, "runs", runs.Load(), 2)
}
