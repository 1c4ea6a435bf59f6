package systest

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core/internal/testrig/faultproxy"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
)

// Go's client would resend a request itself if a connection that it reused died.
var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// pay returns the status and either the refusal's code or the start of the body.
func (p *process) pay(ctx context.Context, key string, headers ...string) string {
	r, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+p.addr+"/pay", strings.NewReader(`{"cents":500}`))
	for _, header := range append(headers, "X-User: ann", "Idempotency-Key: "+key) {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Set(name, value)
	}
	res, err := client.Do(r)
	if err != nil {
		return "no answer"
	}
	defer res.Body.Close()
	body, _ := io.ReadAll(res.Body)
	problem := struct{ Code string }{string(body)}
	_ = json.Unmarshal(body, &problem)
	return fmt.Sprintf("%d %.24s", res.StatusCode, problem.Code)
}

const (
	inProgress  = "409 request_in_progress"
	unknown     = "500 outcome_unknown"
	unavailable = "503 backend_unavailable"
	thenWait    = "X-Then: wait"
)

// insist repeats a request for as long as the answer says to.
func (f *fleet) insist(p *process, headers ...string) (answer string) {
	f.Helper()
	f.await("a final answer", func() bool {
		answer = p.pay(f.Context(), "k", headers...)
		return answer != inProgress && answer != unavailable
	})
	return answer
}

// startPaying returns once the handler is running, and waiting for finish.
func (f *fleet) startPaying(ctx context.Context, p *process) <-chan string {
	answer := make(chan string, 1)
	go func() {
		got := unavailable
		for got == unavailable {
			got = p.pay(ctx, "k", thenWait)
		}
		answer <- got
	}()
	f.await("the charge", func() bool { return f.count("charged") == 1 })
	return answer
}

func (f *fleet) finish() { check(os.WriteFile(f.diary+".go", nil, 0o600)) }

// duplicates sends 1,000 at once, and counts each kind of answer.
func duplicates(ctx context.Context, all []*process) map[string]int {
	var (
		mu      sync.Mutex
		next    atomic.Int64
		answers = map[string]int{}
	)
	crowd(1000, func() {
		answer := all[next.Add(1)%3].pay(ctx, "k")
		mu.Lock()
		defer mu.Unlock()
		answers[answer]++
	})
	return answers
}

func TestAThousandDuplicatesRunOnce(t *testing.T) {
	f := newFleet(t, testredis.Config{})
	all := f.startMany(3, config{Lease: calm})
	answers := duplicates(t.Context(), all)
	want(t, "charges", f.count("charged"), 1)
	want(t, "duplicates that got the answer or were told to wait", answers[f.insist(all[0])]+answers[inProgress], 1000)
}

func TestDuplicatesOfAHandlerThatRunsForThreeLeases(t *testing.T) {
	const lease = 2 * time.Second
	f := newFleet(t, testredis.Config{})
	all := f.startMany(3, config{Lease: lease})
	first := f.startPaying(t.Context(), all[0])
	orphaned := 0
	for range 3 {
		time.Sleep(lease)
		orphaned += duplicates(t.Context(), all)[unknown]
	}
	f.finish()
	want(t, "the answer", <-first, "201 paid on 0")
	f.await("the replay", func() bool { return all[1].pay(t.Context(), "k") == "201 paid on 0" })
	want(t, "charges", f.count("charged"), 1)
	if f.count("lapsed") == 0 { // as it may on a machine that stalls
		want(t, "duplicates that took it for dead", orphaned, 0)
	}
}

func TestARetryNeverRunsTheHandlerAgainUnlessAsked(t *testing.T) {
	for name, c := range map[string]struct {
		lease        time.Duration
		mishap       func(*fleet, *process)
		retry, rerun string
	}{
		"the client hangs up": {calm, func(f *fleet, p *process) {
			ctx, hangUp := context.WithCancel(f.Context())
			answer := f.startPaying(ctx, p)
			hangUp()
			want(f, "the first answer", <-answer, "no answer")
			f.finish()
		}, "201 paid on 0", "201 paid on 0"},
		"the handler panics": {calm, func(f *fleet, p *process) {
			want(f, "the first answer", f.insist(p, "X-Then: panic"), "no answer")
		}, unknown, "201 paid on 1 again"},
		"the response is too large": {calm, func(f *fleet, p *process) {
			want(f, "the first answer", f.insist(p, "X-Then: overflow")[:6], "201 xx")
		}, "410 response_not_stored", "410 response_not_stored"},
		"the process is killed": {2 * time.Second, func(f *fleet, p *process) {
			f.startPaying(f.Context(), p)
			p.Kill()
		}, unknown, "201 paid on 1 again"},
		"Redis is away for the save": {10 * time.Second, func(f *fleet, p *process) {
			answer := f.startPaying(f.Context(), p)
			f.redis.Kill()
			f.finish()
			want(f, "the first answer", <-answer, "201 paid on 0")
			f.redis.Start()
			f.await("the late save", func() bool { return f.insist(p) != unknown })
		}, "201 paid on 0", "201 paid on 0"},
		"Redis is away for the save, and then the process": {2 * time.Second, func(f *fleet, p *process) {
			answer := f.startPaying(f.Context(), p)
			f.redis.Kill()
			f.finish()
			want(f, "the first answer", <-answer, "201 paid on 0")
			p.Kill()
			f.redis.Start()
		}, unknown, "201 paid on 1 again"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, testredis.Config{Durable: true})
			first, second := f.start(config{Lease: c.lease}), f.start(config{Lease: calm})
			c.mishap(f, first)
			f.await("the answer "+c.retry, func() bool { return f.insist(second) == c.retry })
			want(t, "charges", f.count("charged"), 1)
			want(t, "a retry with reruns on", f.insist(second, "X-Rerun: yes"), c.rerun)
			want(t, "charges after it", f.count("charged"), 1+strings.Count(c.rerun, "again"))
		})
	}
}

func TestRoundTripsOfAnExecutionAndItsReplays(t *testing.T) {
	f := newFleet(t, testredis.Config{})
	proxy := faultproxy.Start(t, f.redis.Addr)
	all := f.startMany(2, config{Lease: calm, Redis: proxy.Addr(), Tracing: true})
	trips := func(p *process, key string) int {
		before := proxy.Stats().RoundTrips
		want(t, "the answer", p.pay(t.Context(), key), "201 paid on 0")
		return proxy.Stats().RoundTrips - before
	}
	trips(all[0], "connect")
	trips(all[1], "connect")
	want(t, "the execution", trips(all[0], "k"), 2)
	want(t, "a replay there", trips(all[0], "k"), 0)
	want(t, "a replay elsewhere", trips(all[1], "k"), 1)
	want(t, "later replays", trips(all[1], "k")+trips(all[1], "k"), 0)
}

func TestAnUnreadableRecordIsRefusedAndLogged(t *testing.T) {
	f := newFleet(t, testredis.Config{})
	all := f.startMany(4, config{Lease: calm})
	f.insist(all[0])
	key := f.keys(":once:")[0]
	stored, _ := f.redis.Do("GET", key).Text()
	for i, damaged := range []string{stored[:len(stored)-1], strings.Replace(stored, "|\x01", "|\x02", 1), "2" + stored[1:]} {
		f.redis.Do("SET", key, damaged)
		p := all[i+1]
		want(t, "the answer", f.insist(p, "X-Rerun: yes"), unknown)
		f.await("the log line", func() bool { return strings.Contains(p.Output(), "unreadable Once record") })
	}
	want(t, "charges", f.count("charged"), 1)
}
