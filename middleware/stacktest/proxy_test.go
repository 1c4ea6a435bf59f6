package stacktest

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
)

// upstream serves h on the site's second server, and returns its address.
func (s *site) upstream(h http.Handler) *url.URL {
	s.back.set(h)
	return &url.URL{Scheme: "http", Host: s.backAddr()}
}

// proxyTo returns the standard reverse proxy, with h behind it.
func (s *site) proxyTo(h http.Handler) http.Handler {
	proxy := httputil.NewSingleHostReverseProxy(s.upstream(h))
	proxy.Transport, proxy.ErrorLog = proxyTransport{}, silentLog()
	return proxy
}

// oneShot has a connection for each request, so it never resends one.
var oneShot = &http.Transport{DisableKeepAlives: true}

// A proxyTransport reads a request's body before it sends it. Otherwise its last
// read races with the server, which closes the body when the response begins.
type proxyTransport struct{}

func (proxyTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	r = r.Clone(r.Context())
	r.Body = io.NopCloser(bytes.NewReader(body))
	return oneShot.RoundTrip(r)
}
