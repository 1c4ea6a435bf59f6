package adaptertest

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tierlock/tierlock/middleware"
	"github.com/tierlock/tierlock/middleware/internal/rig"
)

// zipped is a gzip stream whose header has a comment, in plain text.
func zipped(comment, content string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	w.Comment = comment
	_, _ = io.WriteString(w, content)
	_ = w.Close()
	return b.String()
}

func aFormFieldIsAKey(t *testing.T, s stack) {
	upload := asMultipart("photo;hat.png", "pixels", "sku", "hat")
	withQuery := func(s sending, query string) sending { return sending{query, s.contentType, s.body} }
	accepted := map[sending]string{
		asForm("n=1&sku=hat"):                                               "",
		asForm("sku=h%61t&sku=hat"):                                         "",
		withQuery(asForm("sku=hat"), "?sku=hat"):                            "",
		{"", "Application/X-WWW-Form-Urlencoded; charset=UTF-8", "sku=hat"}: "",
		upload: "pixels",
	}
	refused := map[sending]string{
		asForm(""):                                                  "missing",
		asForm("sku="):                                              "missing",
		withQuery(asForm("n=1"), "?sku=hat"):                        "missing",
		asMultipart("sku;hat.png", "hat"):                           "missing",
		asForm("sku=hat&sku=cap"):                                   "conflicting",
		asMultipart("sku", "hat", "sku", "cap"):                     "conflicting",
		withQuery(asForm("sku=hat"), "?sku=cap"):                    "conflicting",
		withQuery(upload, "?sku=cap"):                               "conflicting",
		asForm("sku=%zz"):                                           "not a valid",
		asJSON(`{"sku":"hat"}`):                                     "Content-Type",
		{"", upload.contentType, upload.body[:len(upload.body)-20]}: "not a valid",
		{"", "multipart/form-data", upload.body}:                    "not a valid",
	}
	csrf := before(func(_ http.ResponseWriter, r *http.Request) { r.FormValue("token") })
	l := rig.NewLocker(t)
	rs := routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
		_, _ = fmt.Fprint(w, l.Held(), " ", r.FormValue("sku"), " ")
		if file, _, err := r.FormFile("photo"); err == nil {
			_, _ = io.Copy(w, file)
		}
	}}
	locked := lock(l.Locker, middleware.WithKey("stock", middleware.Form("sku")), middleware.WithMaxBody(1000))
	for _, ls := range []layers{{locked}, {idempotent(l.Locker), locked}, {csrf, locked}} {
		srv := s.serve(t, ls, rs)
		send := func(s sending) rig.Response {
			res := srv.Do(buy+s.query, s.body, "Content-Type: "+s.contentType, fmt.Sprintf("%s%x", key, sha256.Sum256(fmt.Append(nil, s))))
			res.Request = fmt.Sprintf("%q", s)
			return res
		}
		for form, photo := range accepted {
			send(form).Want(200, "stock:hat hat "+photo)
		}
		for form, cause := range refused {
			send(form).WantRefusal(400, "invalid_key", `"sku"`, cause)
		}
	}

	srv, label := s.serve(t, layers{locked}, rs), "Content-Type: "+asForm("").contentType
	srv.Do(buy, "sku=hat&pad="+strings.Repeat("x", 1000), label).WantRefusal(413, "body_too_large", `"sku"`, "1000 bytes")
	srv.Do(buy, zipped("&sku=cap&", "sku=hat"), label, "Content-Encoding: gzip").WantRefusal(400, "invalid_key", `"sku"`, "compressed")
}

func aFormCannotOverrideAKeyFromTheQuery(t *testing.T, s stack) {
	l := rig.NewLocker(t)
	srv := s.serve(t, layers{lock(l.Locker, middleware.WithKey("stock", middleware.Query("sku")), middleware.WithMaxBody(1000))},
		routes{buyRoute: func(w http.ResponseWriter, r *http.Request) {
			size, _ := io.Copy(io.Discard, r.Body)
			_, _ = fmt.Fprint(w, l.Held(), " ", size)
		}})
	send := func(s sending) rig.Response { return srv.Do(buy+"?sku=hat", s.body, "Content-Type: "+s.contentType) }
	for _, form := range []sending{asForm("sku=cap"), asForm("sku=cap&n=%zz"), asMultipart("sku", "cap")} {
		send(form).WantRefusal(400, "invalid_key", `"sku"`, "conflicting")
	}
	for _, other := range []sending{
		asForm("sku=hat"), asForm("sku="), asForm("n=%zz"), asJSON(`{"sku":"cap"}`),
		asMultipart("photo;hat.png", strings.Repeat("x", 2000)),
	} {
		send(other).Want(200, fmt.Sprint("stock:hat ", len(other.body)))
	}
	srv.Do(buy, "sku=hat", "Content-Type: "+asForm("").contentType).WantRefusal(400, "invalid_key", "missing")
}
