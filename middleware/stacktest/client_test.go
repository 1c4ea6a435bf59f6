package stacktest

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
)

// A payload is what a handler wants to be sent. The zero value is a small JSON body.
type payload struct {
	contentType string
	body        string
	chunked     bool // The length is not declared.
	header      http.Header
}

type request struct {
	path, key string
	payload
}

// exchange sends r on conn, and calls heard when the response's body has begun
// or there is none. It does without http.Client, which resends a request that
// has an idempotency key when a connection dies.
func (r request) exchange(conn net.Conn, heard func()) answer {
	wire := r.encode()
	go func() { _, _ = conn.Write(wire) }() // The server may answer before it has read everything.

	var a answer
	in := bufio.NewReader(conn)
	response, err := http.ReadResponse(in, nil)
	for err == nil && response.StatusCode < http.StatusOK && response.StatusCode != http.StatusSwitchingProtocols {
		if response.StatusCode != http.StatusContinue {
			a.interim += fmt.Sprintln(response.StatusCode, response.Header["Link"])
		}
		_ = response.Body.Close()
		response, err = http.ReadResponse(in, nil)
	}
	if err != nil {
		heard()
		a.failure = failure(err)
		return a
	}
	defer response.Body.Close()

	body := bufio.NewReader(response.Body)
	if response.StatusCode == http.StatusSwitchingProtocols {
		body = in
		_, _ = io.WriteString(conn, "ping\n") // If this fails, the echo is missing.
	}
	_, _ = body.Peek(1) // Its error comes again in ReadAll.
	heard()
	content, err := io.ReadAll(body)
	a.status, a.header, a.trailer, a.failure = response.StatusCode, response.Header, response.Trailer, failure(err)
	a.body = decode(content, response.Header)
	return a
}

func (r request) encode() []byte {
	body := cmp.Or(r.body, `{"quantity":1}`)
	req, err := http.NewRequest(http.MethodPost, "http://api.example"+r.path, bytes.NewBufferString(body))
	if err != nil {
		panic(err)
	}
	req.Header = http.Header{
		"Accept-Encoding": {"gzip"},
		"Content-Type":    {cmp.Or(r.contentType, "application/json")},
		"Idempotency-Key": {r.key},
		"Origin":          {origin},
		"X-Request-Id":    {"request-1"},
	}
	maps.Copy(req.Header, r.header)
	if r.chunked {
		req.ContentLength = -1
	}
	var wire bytes.Buffer
	if err := req.Write(&wire); err != nil {
		panic(err)
	}
	return wire.Bytes()
}

// The ways in which an exchange can fail.
const (
	brokeOff = "the connection broke off"
	hung     = "the server hung"
)

func failure(err error) string {
	switch {
	case err == nil:
		return ""
	case errors.Is(err, os.ErrDeadlineExceeded):
		return hung
	default:
		return brokeOff
	}
}

// decode undoes gzip, as a client does. Damage to the encoding shows in the result.
func decode(content []byte, h http.Header) string {
	if h.Get("Content-Encoding") != "gzip" || len(content) == 0 {
		return string(content)
	}
	r, err := gzip.NewReader(bytes.NewReader(content))
	if err != nil {
		return "[not gzip]" + string(content)
	}
	plain, err := io.ReadAll(r)
	if err != nil {
		return string(plain) + "[damaged gzip]"
	}
	return string(plain)
}
