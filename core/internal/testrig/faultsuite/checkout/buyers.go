package checkout

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
	"github.com/tierlock/tierlock/middleware"
)

const (
	crowd = 4 // buyers, besides the one whom a fault is aimed at
	pause = 25 * time.Millisecond
)

// A purchase is one idempotency key, and all that its buyer was told.
type purchase struct {
	key     string
	product int
	done    chan struct{} // closed when the buyer has stopped retrying
	answers []answer      // in the order that they came
}

// An answer has the status 0 if none came.
type answer struct {
	process     int
	sent, ended time.Time
	status      int
	replayed    bool
	code        string // of a refusal
	body        string
}

func (a answer) success() bool { return a.status == http.StatusCreated }

// passing reports whether the buyer should try again.
func (a answer) passing() bool {
	switch a.status {
	case 0, http.StatusConflict, http.StatusTooManyRequests, http.StatusServiceUnavailable:
		return !a.replayed
	}
	return a.status == http.StatusInternalServerError && a.code == "" && !a.replayed // the handler's own
}

func (a answer) String() string {
	switch {
	case a.status == 0:
		return "none"
	case a.replayed:
		return fmt.Sprint(a.status, "-replayed")
	}
	return cmp.Or(a.code, fmt.Sprint(a.status))
}

// buyers are the shop's clients.
type buyers struct {
	ctx     context.Context
	lease   time.Duration
	addrs   []string
	client  http.Client
	pending sync.WaitGroup // the requests that were trapped

	mu        sync.Mutex // guards their answers too
	purchases []*purchase
}

func newBuyers(t *testing.T, lease time.Duration) *buyers {
	// On a connection that it has used before, net/http would repeat a request by itself.
	return &buyers{ctx: t.Context(), lease: lease, client: http.Client{Transport: &http.Transport{DisableKeepAlives: true}}}
}

// startCrowd keeps purchases under way, so that each fault meets some at any point.
func (b *buyers) startCrowd() (stop func()) {
	open, closeShop := context.WithCancel(b.ctx)
	var all sync.WaitGroup
	for range crowd {
		all.Go(func() {
			for open.Err() == nil {
				b.finish(b.begin())
				time.Sleep(rand.N(2 * pause))
			}
		})
	}
	return func() {
		closeShop()
		all.Wait()
	}
}

func (b *buyers) begin() *purchase {
	b.mu.Lock()
	defer b.mu.Unlock()
	p := &purchase{key: fmt.Sprint("key-", len(b.purchases)), product: rand.N(products), done: make(chan struct{})}
	b.purchases = append(b.purchases, p)
	return p
}

// finish retries until an answer is final.
func (b *buyers) finish(p *purchase) {
	defer close(p.done)
	b.retry(p)
}

// retry goes from one process to the next, and gives each a lease to answer.
func (b *buyers) retry(p *purchase) {
	process, began := rand.N(len(b.addrs)), time.Now()
	for b.send(p, process, "", b.lease).passing() && time.Since(began) < testserver.Patience && b.ctx.Err() == nil {
		process = (process + 1) % len(b.addrs)
		time.Sleep(pause)
	}
}

func (b *buyers) send(p *purchase, process int, trap point, patience time.Duration) answer {
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, fmt.Sprintf("http://%s/products/%d/buy", b.addrs[process], p.product), nil)
	request.Header.Set("Idempotency-Key", p.key)
	request.Header.Set(trapHeader, string(trap))
	a := answer{process: process, sent: time.Now()}
	if response, err := b.client.Do(request); err == nil {
		defer response.Body.Close()
		if body, err := io.ReadAll(response.Body); err == nil {
			var refusal middleware.Refusal
			_ = json.Unmarshal(body, &refusal) // only a refusal is JSON
			a.status, a.code, a.body = response.StatusCode, refusal.Code, strings.TrimSpace(string(body))
			a.replayed = response.Header.Get("Idempotent-Replayed") == "true"
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	a.ended = time.Now()
	p.answers = append(p.answers, a)
	return a
}

// all returns a copy of the purchases so far.
func (b *buyers) all() []purchase {
	b.mu.Lock()
	defer b.mu.Unlock()
	all := make([]purchase, len(b.purchases))
	for i, p := range b.purchases {
		all[i] = *p
	}
	return all
}

// awaitEarlier waits for the purchases that have begun, so that the next fault is not theirs.
func (b *buyers) awaitEarlier() {
	for _, p := range b.all() {
		<-p.done
	}
	b.pending.Wait()
}

// askAgain repeats each purchase, as a buyer would who had missed its answer. None may be under way.
func (b *buyers) askAgain() {
	var all sync.WaitGroup
	for share := range slices.Chunk(b.purchases, len(b.purchases)/crowd+1) {
		all.Go(func() {
			for _, p := range share {
				b.retry(p)
			}
		})
	}
	all.Wait()
}

// A recovery is a purchase's way from a kill to its success.
type recovery struct {
	took    time.Duration
	killed  time.Time
	answers []answer // up to the success
}

// String has the last of each run of equal answers, and when it came.
func (r recovery) String() string {
	var steps []string
	for i, a := range r.answers {
		if i+1 == len(r.answers) || a.status == 0 || a.String() != r.answers[i+1].String() {
			steps = append(steps, fmt.Sprint(a, " at ", a.ended.Sub(r.killed).Round(time.Millisecond)))
		}
	}
	return strings.Join(steps, ", ")
}

// recoveries has one for each purchase that a kill broke off.
func (b *buyers) recoveries(victim int, killed time.Time) (all []recovery) {
	brokenOff := func(a answer) bool {
		return a.process == victim && a.status == 0 && a.sent.Before(killed) && a.ended.After(killed)
	}
	for _, p := range b.all() {
		if first := slices.IndexFunc(p.answers, answer.success); first >= 0 && slices.ContainsFunc(p.answers, brokenOff) {
			all = append(all, recovery{p.answers[first].ended.Sub(killed), killed, p.answers[:first+1]})
		}
	}
	return all
}
