package recipes

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
)

func TestLeader(t *testing.T) {
	// elect starts the three processes in order. The result stops the first.
	elect := func(w world) (*journal, context.CancelFunc) {
		j := new(journal)
		ctx, resign := context.WithCancel(w.Context())
		for i, l := range w.lockers {
			w.start(func() {
				lead([]context.Context{ctx, w.Context(), w.Context()}[i], l, "mail", func(ctx context.Context) error {
					j.add(fmt.Sprint(i, " leads"))
					<-ctx.Done()
					j.add(fmt.Sprint(i, " stops"))
					return ctx.Err()
				})
			})
		}
		pass(time.Minute)
		want(w, "a quiet minute", j.take(), "0 leads")
		return j, resign
	}
	// Two goroutines that are woken at one instant may write in either order.
	wantHandOver := func(w world, j *journal) {
		w.Helper()
		pass(0)
		if got := j.take(); got != "0 stops, 1 leads" && got != "1 leads, 0 stops" {
			w.Fatalf("got %q, want a hand-over from 0 to 1", got)
		}
		pass(time.Minute)
		want(w, "afterwards", j.take(), "")
	}

	inWorld(t, "resigns", func(w world) {
		j, resign := elect(w)
		resign()
		pass(0)
		want(w, "events", j.take(), "0 stops, 1 leads")
	})
	inWorld(t, "crashes", func(w world) {
		j, _ := elect(w)
		w.Kill(w.lockers[0])
		wantHandOver(w, j)
	})
	inWorld(t, "loses its lease, and stands again", func(w world) {
		j, _ := elect(w)
		w.LoseLease(core.Key("leader", "mail"))
		wantHandOver(w, j)
		w.Kill(w.lockers[2])
		w.Kill(w.lockers[1])
		pass(0)
		want(w, "it leads again", strings.Contains(j.take(), "0 leads"), true)
	})
	inWorld(t, "is cut off", func(w world) {
		j, _ := elect(w)
		w.Disconnect(w.lockers[0])
		pass(lease + time.Second)
		want(w, "events", j.take(), "0 stops, 1 leads")
	})
	inWorld(t, "outages", func(w world) {
		j, _ := elect(w)
		w.Down()
		pass(lease / 3)
		w.Up()
		pass(time.Minute)
		want(w, "a short one", j.take(), "")
		w.Down()
		pass(time.Minute)
		want(w, "a long one", j.take(), "0 stops")
		w.Up()
		pass(2 * time.Second)
		want(w, "after it", strings.TrimLeft(j.take(), "012"), " leads")
	})
	inWorld(t, "work that fails at once does not spin", func(w world) {
		ctx, cancel := context.WithTimeout(w.Context(), 9500*time.Millisecond)
		defer cancel()
		terms := 0
		lead(ctx, w.lockers[0], "mail", func(context.Context) error { terms++; return errFailed })
		want(w, "terms", terms, 10)
	})
}
