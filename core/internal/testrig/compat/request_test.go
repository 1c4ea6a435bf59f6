package main

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"

	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

// A request is one for the program's routes.
type request struct {
	method, target    string
	contentType, body string
	headers           map[string]string
}

func (r request) with(header, value string) request {
	headers := map[string]string{header: value}
	maps.Copy(headers, r.headers)
	r.headers = headers
	return r
}

type response struct {
	status int
	header http.Header
	body   string
}

var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: testserver.Patience}

// send fails unless the response has the wanted status.
func (p *process) send(r request, wantStatus int) (response, error) {
	req, err := http.NewRequest(r.method, "http://"+p.addr+r.target, strings.NewReader(r.body))
	if err != nil {
		return response{}, err
	}
	if r.contentType != "" {
		req.Header.Set("Content-Type", r.contentType)
	}
	for name, value := range r.headers {
		req.Header.Set(name, value)
	}
	res, err := client.Do(req)
	if err != nil {
		return response{}, err
	}
	defer res.Body.Close()
	body, err := io.ReadAll(res.Body)
	if err == nil && res.StatusCode != wantStatus {
		err = incompatible(r.method+" "+r.target, fmt.Sprintf("%d %.200q", res.StatusCode, body), wantStatus)
	}
	return response{res.StatusCode, res.Header, string(body)}, err
}

func (p *process) wantStatus(r request, status int) error {
	_, err := p.send(r, status)
	return err
}
