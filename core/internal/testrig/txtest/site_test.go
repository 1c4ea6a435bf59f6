package txtest

import (
	"context"
	"database/sql"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/middleware"
)

type lockStore struct {
	name string
	open func() core.Backend
}

// A site is a process that serves through an adapter.
type site struct {
	*process
	adapter adapter
}

// An answer is what a handler does after its order.
type answer func(context.Context, *sql.Tx, http.ResponseWriter) error

func status(code int) answer {
	return func(_ context.Context, _ *sql.Tx, w http.ResponseWriter) error {
		w.Header().Set("Location", "/orders/1")
		w.WriteHeader(code)
		_, err := io.WriteString(w, "handled")
		return err
	}
}

var created = status(http.StatusCreated)

// after takes the step, and answers 201 unless that fails.
func after(first step) answer {
	return func(ctx context.Context, tx *sql.Tx, w http.ResponseWriter) error {
		if err := first(ctx, tx); err != nil {
			return err
		}
		return created(ctx, tx, w)
	}
}

// route orders under the request's key. With no layers it has Idempotent and then Lock.
func (s *site) route(then answer, layers ...layer) http.Handler {
	if layers == nil {
		layers = []layer{transactional(), lock()}
	}
	return s.adapter.route(s.Locker, layers, func(ctx context.Context, w http.ResponseWriter) error {
		key, _ := middleware.IdempotencyKey(ctx)
		tx, err := s.order(ctx, key)
		if err != nil {
			return err
		}
		return then(ctx, tx, w)
	})
}

func (s *site) serve(h http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(h)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Start()
	server.Client().CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	s.t.Cleanup(server.Close)
	return server
}

// post sends one request to a route of its own.
func (s *site) post(key string, then answer, layers ...layer) response {
	return post(s.t.Context(), s.t, s.serve(s.route(then, layers...)), key)
}

// A response has the status 0 if none came.
type response struct {
	t      *testing.T
	status int
	header http.Header
	body   string
}

func request(ctx context.Context, url, key string) *http.Request {
	r, _ := http.NewRequestWithContext(ctx, http.MethodPost, url+"/products/1/buy", http.NoBody)
	if key != "" {
		r.Header.Set("Idempotency-Key", key)
	}
	return r
}

func post(ctx context.Context, t *testing.T, server *httptest.Server, key string) response {
	res, err := server.Client().Do(request(ctx, server.URL, key))
	if err != nil {
		return response{t: t, body: err.Error()}
	}
	defer res.Body.Close()
	body, _ := io.ReadAll(res.Body)
	return response{t, res.StatusCode, res.Header, string(body)}
}

func (r response) want(status int, replayed bool) {
	r.t.Helper()
	if r.status != status || (r.header.Get("Idempotent-Replayed") == "true") != replayed {
		r.t.Errorf("got %d %v %.300q, want %d with replayed %v", r.status, r.header, r.body, status, replayed)
	}
}

func (r response) wantRefusal(status int, code string) {
	r.t.Helper()
	r.want(status, false)
	var problem middleware.Refusal
	if err := json.Unmarshal([]byte(r.body), &problem); err != nil || problem.Code != code {
		r.t.Errorf("got %.300q, want the code %s", r.body, code)
	}
	want(r.t, "has Retry-After", r.header.Get("Retry-After") != "", status != http.StatusInternalServerError)
	want(r.t, "the handler's header", r.header.Get("Location"), "")
}

// wantFreshRun checks that nothing was committed under key, and that a retry runs.
func (s *site) wantFreshRun(key string) {
	s.t.Helper()
	s.wantOrders(key, 0)
	s.post(key, created).want(http.StatusCreated, false)
	s.wantOrders(key, 1)
}
