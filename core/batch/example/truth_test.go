package main

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
	"github.com/tierlock/tierlock/middleware"
)

const unknown = middleware.CodeOutcomeUnknown

// force repeats a drill until its fault has hit the batch that it was meant for.
// On a slow machine, that batch may time out or lose its lease first.
func (f *fleet) force(fault string, drill func() (hit bool)) {
	f.t.Helper()
	for try := 1; !drill(); try++ {
		if f.t.Logf("%s: try %d missed", fault, try); try == 20 {
			f.t.Fatalf("%s: it never happened", fault)
		}
	}
}

// awaitSale waits until n sells to a newcomer, which shows that it had the key.
func (f *fleet) awaitSale(n *node) {
	f.t.Helper()
	testserver.Await(f.t, "a sale", func(context.Context) error {
		if code := f.call(n, f.newcomer(), 0); code != string(sold) {
			return fmt.Errorf("the answer is %s", code)
		}
		return nil
	})
}

func (f *fleet) hasOrder(p purchase) bool { return slices.Contains(f.books().orders, p) }

// loseCommitReply lets a batch commit, and breaks its connection before n hears of that.
func (f *fleet) loseCommitReply(n *node) (code string, hit bool) {
	s, ok := f.stopBatch(n, inCommit, 0)
	if !ok {
		return "", false
	}
	n.toPostgres.HoldReplies()
	s.release()
	committed := f.number(`SELECT count(*) FROM (SELECT FROM stock WHERE product = 1 FOR SHARE) AS waited`) == 1 &&
		f.number(fmt.Sprintf(`SELECT count(*) FROM orders WHERE reference = '%s'`, s.reference)) == 1
	n.toPostgres.Reset()
	n.toPostgres.Heal()
	return <-s.code, committed
}

func TestEveryAnswerIsTrue(t *testing.T) {
	playShop(t)
	f := newFleet(t)
	open := func() *node {
		n := f.startNode()
		f.crowd(n)
		return n
	}
	a, b, c := open(), open(), open()

	f.force("a caller gives up while its batch runs", func() bool {
		s, ok := f.stopBatch(a, beforeCommit, 500*time.Millisecond)
		defer s.release()
		return ok && <-s.code == unknown
	})
	f.force("a caller gives up before its batch starts", func() bool {
		s, ok := f.stopBatch(a, beforeCommit, 0)
		defer s.release()
		return ok && f.call(b, f.newcomer(), 200*time.Millisecond) == middleware.CodeLockTimeout
	})
	f.force("the reply to a commit is lost", func() bool {
		code, hit := f.loseCommitReply(b)
		if hit && code != unknown {
			t.Errorf("after an unheard commit the answer is %s", code)
		}
		return hit
	})
	for _, at := range []stage{beforeCommit, inCommit} {
		f.force("SIGKILL "+string(at), func() bool {
			s, ok := f.stopBatch(a, at, 0)
			if !ok {
				return false
			}
			a.kill()
			s.release()
			a = open()
			f.awaitSale(b)
			return <-s.code == died && f.hasOrder(s.purchase) == (at == inCommit)
		})
	}
	f.force("a holder is cut off from Redis past its lease", func() bool {
		s, ok := f.stopBatch(b, beforeCommit, 0)
		if !ok {
			return false
		}
		b.toRedis.BlackHole()
		// Its transaction stays at the gate until the loss cancels it. That error
		// comes before the commit, so only ErrLost can make the outcome unknown.
		f.awaitSale(c)
		s.release()
		b.toRedis.Heal()
		return <-s.code == unknown && !f.hasOrder(s.purchase)
	})
	f.force("a holder is frozen past its lease, and its commit goes through", func() bool {
		s, ok := f.stopBatch(c, inCommit, 0)
		if !ok {
			return false
		}
		c.Pause()
		s.release()
		f.awaitSale(a)
		c.Resume()
		return <-s.code == unknown && f.hasOrder(s.purchase)
	})
	for _, n := range []*node{a, b, c} {
		f.awaitSale(n)
	}
	testserver.Await(t, "500 sales, and every other kind of answer", func(context.Context) error {
		codes := f.tally()
		if codes[string(sold)] < 500 || codes[string(soldOut)] == 0 || codes[string(overLimit)] == 0 || codes["order_rejected"] == 0 {
			return fmt.Errorf("there are %v", codes)
		}
		return nil
	})

	books := f.settle()
	if err := audit(offers, f.calls, books); err != nil {
		t.Error(err)
	}
	largest := f.number(`SELECT max(n) FROM (SELECT count(*) AS n FROM orders GROUP BY tx) AS commits`)
	if largest < 2 {
		t.Error("no commit had more than one order")
	}
	codes := f.tally()
	t.Logf("%d calls: %v", len(f.calls), codes)
	t.Logf("%d orders, of which %d had no yes; the most in one commit is %d", len(books.orders), len(books.orders)-codes[string(sold)], largest)
}

func TestAShopThatLiesIsCaught(t *testing.T) {
	playShop(t)
	t.Parallel()
	f := newFleet(t)
	f.careless = true
	n := f.startNode()
	f.force("the reply to a commit is lost", func() bool {
		code, hit := f.loseCommitReply(n)
		return hit && code != unknown // a lost lease would cover up for it
	})
	books := f.settle()
	if err := audit(offers, f.calls, books); err == nil || !strings.Contains(err.Error(), "was told try_again, and has 1 orders") {
		t.Errorf("the audit found %v", err)
	}
}
