package stacktest

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"strings"
	"time"
)

// A handler is one kind of handler, in a framework's type H.
type handler[H any] struct {
	conduct
	serve H
}

// A conduct says what a handler is sent, and what follows from what it does.
type conduct struct {
	name    string
	payload payload
	retry   outcome // The default is replay.

	needs, avoids trait // A stack must have all of the first and none of the second.

	fails        bool // It leaves an error for the framework to render.
	panicsMidway bool // It panics after it has begun its response.
	lateStatus   int  // It answers with this after its deadline.
}

// lateHeader is set after the header has been written.
const lateHeader = "X-Late"

var errDeclined = errors.New("the card was declined")

// sharedHandlers run in every framework. The first is the plain one.
var sharedHandlers = []handler[http.HandlerFunc]{
	{conduct{name: "plain"}, created},
	{conduct{name: "empty", retry: replay | gone}, func(http.ResponseWriter, *http.Request) {}},
	{conduct{name: "header only", needs: thorough, retry: replay | gone}, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Order", "7")
	}},
	{conduct{name: "204"}, status(http.StatusNoContent)},
	{conduct{name: "202 without a body", needs: thorough}, status(http.StatusAccepted)},
	{conduct{name: "sniffed type"}, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "<html><body>Thank you.</body></html>")
	}},
	{conduct{name: "many headers"}, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Add("Vary", "Accept-Language")
		w.Header().Set("Etag", `"7"`)
		w.Header()["Link"] = []string{"</a>", "</b>"}
		http.SetCookie(w, &http.Cookie{Name: "cart", Value: "empty"})
		created(w, r)
	}},
	{conduct{name: "header set too late"}, func(w http.ResponseWriter, r *http.Request) {
		created(w, r)
		w.Header().Set(lateHeader, "1")
	}},
	{conduct{name: "declared length"}, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", "3000")
		text(w, 3000)
	}},

	{conduct{name: "402"}, plainError(http.StatusPaymentRequired)},
	{conduct{name: "500", needs: thorough}, plainError(http.StatusInternalServerError)},
	{conduct{name: "401", retry: rerun}, plainError(http.StatusUnauthorized)},
	{conduct{name: "302", needs: thorough}, redirect(http.StatusFound)},
	{conduct{name: "307", needs: thorough, retry: rerun}, redirect(http.StatusTemporaryRedirect)},
	{conduct{name: "308", retry: rerun}, redirect(http.StatusPermanentRedirect)},

	{conduct{name: "trailer", retry: replay | gone}, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Trailer", "X-Checksum")
		created(w, r)
		w.Header().Set("X-Checksum", "abc")
	}},
	{conduct{name: "undeclared trailer", retry: replay | gone}, func(w http.ResponseWriter, _ *http.Request) {
		text(w, 5000) // A shorter body is not chunked, and so has no trailer.
		w.Header().Set(http.TrailerPrefix+"X-Checksum", "abc")
	}},

	{conduct{name: "103", avoids: garbles103}, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Link", "</style.css>; rel=preload")
		w.WriteHeader(http.StatusEarlyHints)
		created(w, r)
	}},
	{conduct{name: "flush", avoids: cutsOff}, func(w http.ResponseWriter, r *http.Request) {
		created(w, r)
		flush(w)
	}},
	{conduct{name: "flush first", avoids: cutsOff}, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain")
		w.WriteHeader(http.StatusOK)
		flush(w)
		text(w, 100)
	}},
	{conduct{name: "stream", retry: replay | gone, avoids: cutsOff}, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: begun\n\n")
		flush(w)
		awaitClient(r)
		fmt.Fprint(w, "data: done\n\n")
	}},
	{conduct{name: "large", retry: replay | gone}, func(w http.ResponseWriter, _ *http.Request) {
		for range 3 {
			text(w, maxResponse/2)
		}
	}},
	{conduct{name: "write deadline"}, func(w http.ResponseWriter, _ *http.Request) {
		err := http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Hour))
		fmt.Fprint(w, "supported: ", err == nil)
	}},

	{conduct{name: "reads its body", needs: thorough}, checksum},
	{conduct{name: "expects 100", needs: thorough, payload: payload{header: http.Header{"Expect": {"100-continue"}}}}, checksum},
	{conduct{name: "over the limit", payload: filler(2*bodyLimit, false)}, checksum},
	{conduct{name: "chunked over the limit", payload: filler(2*bodyLimit, true)}, checksum},
	{conduct{name: "more than Lock reads ahead", payload: filler(1<<20+1000, true), needs: thorough, avoids: limitsBody | cutsOff}, checksum},
	{conduct{name: "form", needs: thorough, payload: formPayload}, func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "sku: ", r.PostFormValue("sku"))
	}},
	{conduct{name: "upload", payload: uploadPayload}, func(w http.ResponseWriter, r *http.Request) {
		file, header, err := r.FormFile("photo")
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		defer file.Close()
		fmt.Fprintln(w, r.FormValue("sku"), header.Filename)
		_, _ = io.Copy(w, file)
	}},

	{conduct{name: "upgrade", payload: upgradePayload, retry: replay | gone}, upgrade},
	{conduct{name: "upgrade declined", needs: thorough, payload: upgradePayload}, created},

	{conduct{name: "panic", retry: unknown | replay, fails: true}, func(http.ResponseWriter, *http.Request) { panic(errDeclined) }},
	{conduct{name: "panic midway", retry: unknown | replay, fails: true, panicsMidway: true}, func(w http.ResponseWriter, r *http.Request) {
		created(w, r)
		panic(errDeclined)
	}},
	{conduct{name: "abort", retry: unknown | replay | gone}, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }},

	{conduct{name: "gives up in silence", needs: hasDeadline, retry: replay | gone}, func(_ http.ResponseWriter, r *http.Request) {
		_ = outlast(r.Context())
	}},
	{conduct{name: "gives up at once", needs: hasDeadline, avoids: cutsOff, retry: replay | gone}, func(_ http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
	}},
	{conduct{name: "reports its deadline", needs: hasDeadline, retry: replay | gone, lateStatus: http.StatusBadGateway}, func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, outlast(r.Context()).Error(), http.StatusBadGateway)
	}},
	{conduct{name: "succeeds late", needs: hasDeadline, retry: replay | gone, lateStatus: http.StatusCreated}, func(w http.ResponseWriter, r *http.Request) {
		_ = outlast(r.Context())
		created(w, r)
	}},
}

var (
	formPayload    = payload{contentType: "application/x-www-form-urlencoded", body: "sku=hat&quantity=1"}
	upgradePayload = payload{header: http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}}
	uploadPayload  = payload{contentType: "multipart/form-data; boundary=b", body: "" +
		"--b\r\nContent-Disposition: form-data; name=\"sku\"\r\n\r\nhat\r\n" +
		"--b\r\nContent-Disposition: form-data; name=\"photo\"; filename=\"hat.txt\"\r\n\r\na picture of a hat\r\n" +
		"--b--\r\n"}
)

func filler(size int, chunked bool) payload {
	return payload{contentType: "application/octet-stream", body: strings.Repeat("x", size), chunked: chunked}
}

func created(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Location", "/orders/7")
	w.WriteHeader(http.StatusCreated)
	fmt.Fprint(w, `{"order":7}`)
}

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

func plainError(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { http.Error(w, errDeclined.Error(), code) }
}

func redirect(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, "/v2/orders", code) }
}

// text writes size bytes that gzip cannot shrink to almost nothing.
func text(w http.ResponseWriter, size int) {
	w.Header().Set("Content-Type", "text/plain")
	_, _ = io.WriteString(w, noise[:size])
}

var noise = func() string {
	var b strings.Builder
	for i := 0; b.Len() < maxResponse; i++ {
		fmt.Fprintf(&b, "%x", crc32.ChecksumIEEE(fmt.Append(nil, i)))
	}
	return b.String()
}()

// flush flushes if the stack can.
func flush(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() }

// checksum answers with what it read.
func checksum(w http.ResponseWriter, r *http.Request) {
	sum := crc32.NewIEEE()
	size, err := io.Copy(sum, r.Body)
	if err != nil {
		http.Error(w, "the body is too large", http.StatusRequestEntityTooLarge)
		return
	}
	fmt.Fprintf(w, "%d bytes of %s: %x", size, r.Header.Get("Content-Type"), sum.Sum32())
}

// upgrade switches to a protocol that echoes one line.
func upgrade(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	conn, rw, err := http.NewResponseController(w).Hijack()
	if err != nil {
		http.Error(w, "this stack cannot upgrade", http.StatusNotImplemented)
		return
	}
	defer conn.Close()
	fmt.Fprint(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
	line, _ := rw.ReadString('\n')
	fmt.Fprint(conn, line)
}

// An order is what the frameworks' own handlers bind a request to.
type order struct {
	SKU      string `json:"sku" form:"sku"`
	Quantity int    `json:"quantity" form:"quantity"`
}
