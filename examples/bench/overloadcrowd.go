package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/tierlock/tierlock/examples/internal/child"
)

const (
	outlets = 3
	// saleCapacity is the most sales a second, were no time lost between sections.
	saleCapacity = float64(time.Second / saleSection)
)

// A rush is a shop of several processes, and the clients who crowd it.
type rush struct {
	processes []*child.Process
	urls      []string
	client    *http.Client
	random    *mathrand.Rand
	began     time.Time
	clients   sync.WaitGroup
	keyless   bool // purchases have no idempotency key
}

// An errand is one request. Its time counts from the start of the rush.
type errand struct {
	ended  time.Duration
	status int // 0 if its client gave up
}

// openRush starts the shop from program, or else from this one. The result is to be
// closed even after an error.
func openRush(program string, o outletOrder) (*rush, error) {
	r := &rush{client: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 100}}, random: mathrand.New(mathrand.NewPCG(1, 1))}
	o.Namespace = "bench" + rand.Text()[:8]
	arg, err := json.Marshal(o)
	if err == nil && program == "" {
		program, err = os.Executable()
	}
	for i := 0; i < outlets && err == nil; i++ {
		err = r.openOutlet(program, string(arg))
	}
	r.began = time.Now()
	return r, err
}

func (r *rush) openOutlet(program, arg string) error {
	printed, output := io.Pipe()
	process, err := child.StartProgram(program, outletRole, arg, output, os.Stderr)
	if err != nil {
		return err
	}
	r.processes = append(r.processes, process)
	go func() {
		<-process.Done()
		_ = output.Close()
	}()
	addr, err := bufio.NewReader(printed).ReadString('\n')
	if err != nil {
		return errors.New("a process of the shop failed to start")
	}
	r.urls = append(r.urls, "http://"+strings.TrimSpace(addr))
	return nil
}

func (r *rush) close() {
	var wg sync.WaitGroup
	for _, process := range r.processes {
		wg.Go(process.Stop)
	}
	wg.Wait()
	r.clients.Wait()
	r.client.CloseIdleConnections()
}

func (r *rush) now() time.Duration { return time.Since(r.began) }

// send starts a purchase at a random process. Read the result after r.clients.Wait.
func (r *rush) send(ctx context.Context, patience time.Duration) *errand {
	e, url := new(errand), r.urls[r.random.IntN(len(r.urls))]+"/products/42/buy"
	key := rand.Text()
	if r.keyless {
		key = ""
	}
	r.clients.Go(func() {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		e.status, _ = r.call(ctx, http.MethodPost, url, key, io.Discard)
		e.ended = r.now()
	})
	return e
}

func (r *rush) call(ctx context.Context, method, url, idempotencyKey string, body io.Writer) (status int, err error) {
	request, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return 0, err
	}
	if idempotencyKey != "" {
		request.Header.Set("Idempotency-Key", idempotencyKey)
	}
	response, err := r.client.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	if _, err := io.Copy(body, response.Body); err != nil {
		return 0, err
	}
	return response.StatusCode, nil
}

// stream sends Poisson arrivals for d, at a multiple of the capacity. The loop is open:
// no arrival waits for an answer, and one that is late does not put off the next.
func (r *rush) stream(ctx context.Context, load float64, d, patience time.Duration) (sent []*errand) {
	for at, end := r.now(), r.now()+d; ; sent = append(sent, r.send(ctx, patience)) {
		at += time.Duration(r.random.ExpFloat64() * float64(time.Second) / (load * saleCapacity))
		if sleep(ctx, min(at, end)-r.now()) != nil || at >= end {
			return sent
		}
	}
}

// gauge adds up the gauges of all the processes.
func (r *rush) gauge(ctx context.Context) (all outletGauge, err error) {
	for _, url := range r.urls {
		var text strings.Builder
		if _, err := r.call(ctx, http.MethodGet, url+"/gauge", "", &text); err != nil {
			return all, err
		}
		var one outletGauge
		if err := json.Unmarshal([]byte(text.String()), &one); err != nil {
			return all, fmt.Errorf("reading a gauge: %w", err)
		}
		all = outletGauge{all.Heap + one.Heap, append(all.InLock, one.InLock...), append(all.InAll, one.InAll...)}
	}
	return all, nil
}

// goodput is the share of the capacity between two times that reached a client.
func goodput(sent []*errand, from, to time.Duration) float64 {
	sold := 0
	for _, e := range sent {
		if e.status == http.StatusOK && e.ended > from && e.ended <= to {
			sold++
		}
	}
	return float64(sold) / (saleCapacity * (to - from).Seconds())
}
