package recipes

import (
	"context"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/httplock"
	"github.com/tierlock/tierlock/middleware"
)

// A deployment is a process that is told to stop while it serves a request.
type deployment struct {
	world
	journal
	work time.Duration
}

func (d *deployment) routes(l *core.Locker) http.Handler {
	return httplock.Idempotent(l, middleware.Anyone())(httplock.Lock(l, middleware.WithKey("stock"))(
		http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if sleep(r.Context(), d.work) {
				d.add("finished")
				w.WriteHeader(http.StatusCreated)
			} else {
				d.add(context.Cause(r.Context()).Error())
				time.Sleep(5 * time.Second) // an answer that came at once might still be saved
			}
		})))
}

// stop sends the signal, and then the request. It returns what serve does.
func (d *deployment) stop() (took time.Duration, err error) {
	running, signal := context.WithCancel(d.Context())
	listener, client := listen()
	wait := d.start(func() { err = serve(running, &http.Server{Handler: d.routes(d.lockers[0])}, listener, d.lockers[0]) })
	signal()
	began := time.Now()
	pass(time.Second) // the load balancer hasn't noticed yet
	d.start(func() { _, _, _ = post(d.Context(), client, "http://shop.test/", "order-1", nil) })
	wait()
	pass(0)
	return time.Since(began), err
}

func (d *deployment) retry() int {
	return send(d.routes(d.lockers[1]), "", "Idempotency-Key", "order-1", "Content-Type", "application/json").Code
}

func TestShutdown(t *testing.T) {
	inWorld(t, "a request finishes, and is stored", func(w world) {
		d := &deployment{world: w, work: 15 * time.Second}
		took, err := d.stop()
		w.wantErr("serve", err, nil)
		want(w, "it ends with the request", took > 16*time.Second-1 && took < 17*time.Second, true)
		w.Hold("stock") // which must be free
		want(w, "the retry", d.retry(), 201)
		want(w, "runs", d.take(), "finished")
	})
	inWorld(t, "a request that takes too long is told, and keeps its key", func(w world) {
		d := &deployment{world: w, work: time.Hour}
		took, err := d.stop()
		w.wantErr("serve", err, context.DeadlineExceeded)
		want(w, "it ends in time", took < 30*time.Second, true)
		want(w, "runs", d.take(), core.ErrLost.Error())
		want(w, "a retry at once", d.retry(), 409)
		pass(lease)
		want(w, "a retry after the lease", d.retry(), 500)
		w.Hold("stock")
	})
	inWorld(t, "an outage while it stops", func(w world) {
		d := &deployment{world: w, work: 8 * time.Second}
		time.AfterFunc(8*time.Second, w.Down)
		time.AfterFunc(12*time.Second, w.Up)
		_, err := d.stop()
		w.wantErr("serve", err, nil)
		want(w, "the retry", d.retry(), 201)
		want(w, "runs", d.take(), "finished")
	})
	inWorld(t, "the listener fails", func(w world) {
		listener, _ := listen()
		listener.close()
		w.wantErr("serve", serve(w.Context(), new(http.Server), listener, w.lockers[0]), net.ErrClosed)
		w.wantErr("Ping", w.lockers[0].Ping(w.Context()), core.ErrClosed)
	})
}
