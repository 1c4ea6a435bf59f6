package recipes

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
)

// A receiver notes each run of its handler, which answers with what during returns.
type receiver struct {
	world
	journal
	during func() int
}

func (h *receiver) deliver(process int, signature string) int {
	check := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Signature") != "good" {
				w.WriteHeader(http.StatusForbidden)
				return
			}
			next.ServeHTTP(w, r)
		})
	}
	return send(webhook(h.lockers[process], check, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.add(map[bool]string{false: "run", true: "rerun"}[core.IsRerun(r.Context())])
		time.Sleep(time.Second)
		w.WriteHeader(h.during())
	})), fmt.Sprintf(`{"id":"evt_1","sent":%d}`, time.Now().Unix()), "Signature", signature).Code
}

func (h *receiver) wantDelivery(process, status int, runs string) {
	h.Helper()
	want(h.world, "status", h.deliver(process, "good"), status)
	want(h.world, "runs", h.take(), runs)
}

func succeed() int { return http.StatusNoContent }

func TestWebhook(t *testing.T) {
	inWorld(t, "duplicates at once, and days later", func(w world) {
		h := &receiver{world: w, during: succeed}
		statuses := make([]int, 30)
		atOnce(30, func(i int) { statuses[i] = h.deliver(i%3, "good") })
		count := map[int]int{}
		for _, status := range statuses {
			count[status]++
		}
		want(w, "statuses", fmt.Sprint(count), "map[204:1 409:29]")
		w.restartAfter(72 * time.Hour)
		h.wantDelivery(1, 204, "run")
	})
	inWorld(t, "a forgery, a failure and an outage", func(w world) {
		h := &receiver{world: w, during: func() int { return http.StatusInternalServerError }}
		want(w, "the forgery", h.deliver(0, "bad"), 403)
		h.wantDelivery(0, 500, "run")
		h.during = succeed
		w.Down()
		h.wantDelivery(1, 503, "")
		w.Up()
		h.wantDelivery(1, 204, "run")
		h.wantDelivery(2, 204, "")
		want(w, "a later forgery", h.deliver(0, "bad"), 403)
	})
	inWorld(t, "a crash", func(w world) {
		h := &receiver{world: w, during: func() int { w.Kill(w.lockers[0]); return succeed() }}
		h.deliver(0, "good")
		h.during = func() int { return http.StatusServiceUnavailable }
		h.wantDelivery(1, 503, "run, rerun")
		h.during = succeed
		h.wantDelivery(2, 204, "rerun")
		h.wantDelivery(1, 204, "")
	})
}
