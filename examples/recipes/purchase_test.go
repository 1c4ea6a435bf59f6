package recipes

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core"
)

// A till's stock is safe only under the lock.
type till struct {
	world
	stock  int
	orders map[string]int
	during func()
}

func newTill(w world, stock int) *till {
	return &till{world: w, stock: stock, orders: map[string]int{}, during: func() {}}
}

func (s *till) buy(ctx context.Context, process int, buyer string) (string, bool, error) {
	order, before, err := buyOne(ctx, s.lockers[process], "42", buyer, func(ctx context.Context) ([]byte, error) {
		left := s.stock
		if left == 0 {
			return nil, errSoldOut
		}
		if s.during(); !sleep(ctx, time.Millisecond) {
			return nil, ctx.Err()
		}
		s.stock = left - 1
		s.orders[buyer]++
		return fmt.Append(nil, "unit ", left), nil
	})
	return string(order), before, err
}

func (s *till) wantAnswer(process int, buyer, answer string) {
	s.Helper()
	order, before, err := s.buy(s.Context(), process, buyer)
	want(s.world, buyer+"'s answer", fmt.Sprintf("%s %v %v", order, before, err), answer)
}

func TestPurchase(t *testing.T) {
	inWorld(t, "a bot's 1,000 requests at once buy one of 100", func(w world) {
		s := newTill(w, 100)
		atOnce(1099, func(i int) {
			buyer := "bot"
			if i >= 1000 {
				buyer = fmt.Sprint("buyer ", i)
			}
			_, _, _ = s.buy(w.Context(), i%3, buyer)
		})
		want(w, "the bot's orders", s.orders["bot"], 1)
		want(w, "buyers", len(s.orders), 100)
		want(w, "stock", s.stock, 0)
	})
	inWorld(t, "a second purchase, days later", func(w world) {
		s := newTill(w, 5)
		s.wantAnswer(0, "ann", "unit 5 false <nil>")
		w.restartAfter(72 * time.Hour)
		s.wantAnswer(1, "ann", "unit 5 true <nil>")
	})
	inWorld(t, "refusals don't use up the buyer's one", func(w world) {
		s := newTill(w, 0)
		s.wantAnswer(0, "ann", " false sold out")
		s.stock = 5
		release := w.Hold(core.Key("stock", "42"))
		_, _, err := s.buy(w.Context(), 1, "ann")
		w.wantErr("a busy product", err, core.ErrTimeout)

		time.AfterFunc(time.Second, w.Down)
		_, _, err = s.buy(w.Context(), 2, "ann")
		w.wantErr("an outage during the wait", err, core.ErrUnavailable)
		release()
		w.Up()
		pass(time.Second)
		s.wantAnswer(0, "ann", "unit 5 false <nil>")
	})
	inWorld(t, "a buyer who hangs up", func(w world) {
		s := newTill(w, 5)
		ctx, hangUp := context.WithCancel(w.Context())
		s.during = hangUp
		_, _, _ = s.buy(ctx, 0, "ann")
		s.wantAnswer(1, "ann", "unit 5 true <nil>")
	})
	inWorld(t, "a lost lease blocks only that buyer", func(w world) {
		s := newTill(w, 5)
		s.during = func() { w.LoseLease(core.Key("stock", "42")) }
		_, _, err := s.buy(w.Context(), 0, "ann")
		w.wantErr("the purchase", err, context.Canceled)
		s.during = func() {}
		_, _, err = s.buy(w.Context(), 1, "ann")
		w.wantErr("the retry", err, core.ErrOutcomeUnknown)
		s.wantAnswer(0, "bob", "unit 5 false <nil>")
	})
}
