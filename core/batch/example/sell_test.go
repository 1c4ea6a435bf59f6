package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

func TestSell(t *testing.T) {
	t.Parallel()
	d := startDatabase(t)
	d.offer(1, offer{units: 7, perBuyer: 3})
	d.offer(2, offer{units: 7, perBuyer: 3})
	references := 0
	wants := func(buyer string, units int) purchase {
		references++
		return purchase{1, buyer, fmt.Sprint(references), units}
	}
	const token = 1<<60 + 2 // as a double, it equals its neighbours
	for _, step := range []struct {
		what  string
		token int64
		in    []purchase
		want  []answer
		err   error
		left  int
	}{
		{"the token 0 on a new row", 0, []purchase{wants("ann", 1)}, nil, errFenced, 7},
		{"another product", token, []purchase{{2, "ann", "other", 3}}, []answer{sold}, nil, 7},
		{"no product", token, []purchase{{3, "ann", "a", 1}, {3, "bob", "b", 1}}, []answer{noProduct, noProduct}, nil, 7},
		{"the limit in one batch", token, []purchase{wants("ann", 2), wants("bob", 2), wants("ann", 2), wants("ann", 1), wants("ann", 1)},
			[]answer{sold, sold, overLimit, sold, overLimit}, nil, 2},
		{"the limit across batches, and the same token", token, []purchase{wants("ann", 1), wants("bob", 2), wants("bob", 1<<31-1)},
			[]answer{overLimit, overLimit, overLimit}, nil, 2},
		{"an earlier token", token - 1, []purchase{wants("cy", 1)}, nil, errFenced, 2},
		{"the token 0", 0, []purchase{wants("cy", 1)}, nil, errFenced, 2},
		{"a key that has an order", token + 1, []purchase{wants("cy", 1), {1, "bob", "3", 1}}, nil, errRejected, 2},
		{"the last units", token + 1, []purchase{wants("cy", 3), wants("di", 1), wants("ed", 2), wants("bob", 1), wants("cy", 1)},
			[]answer{soldOut, sold, soldOut, sold, soldOut}, nil, 0},
		{"the first token again", token, []purchase{wants("cy", 1)}, nil, errFenced, 0},
	} {
		got, err := sell(t.Context(), d.pool, step.token, step.in)
		left, ordered := d.books().left[1], d.number(`SELECT COALESCE(sum(units), 0) FROM orders WHERE product = 1`)
		if !slices.Equal(got, step.want) || !errors.Is(err, step.err) || left != step.left || ordered != 7-left {
			t.Errorf("%s: got %v and %v, with %d left and %d ordered; want %v and %v, with %d left",
				step.what, got, err, left, ordered, step.want, step.err, step.left)
		}
	}
}

func TestOneTokenServesSplitsAndReentry(t *testing.T) {
	t.Parallel()
	d := startDatabase(t)
	d.offer(1, offer{units: 100, perBuyer: 2})
	locker := newLocalLocker(t)
	s, key := newShop(locker, d.pool), core.Key("stock", "1")

	// One name is too long, and one is not text. Ann is in both halves.
	buyers := []string{"ann", "bob", strings.Repeat("x", 65), "ann", "cy", "\xff", "ann", "di"}
	got := make([]string, len(buyers))
	var callers sync.WaitGroup
	must(t, locker.Do(t.Context(), key, func(ctx context.Context) error {
		for i, buyer := range buyers {
			callers.Go(func() {
				a, err := s.sales.Do(t.Context(), key, purchase{1, buyer, fmt.Sprint(i), 1})
				if got[i] = fmt.Sprint(a, err); errors.Is(err, errRejected) {
					got[i] = "rejected"
				} else if err == nil {
					got[i] = string(a)
				}
			})
			testserver.Await(t, "the buyer to queue", func(context.Context) error {
				if n := locker.Snapshot().Waiters; n != i+1 {
					return fmt.Errorf("%d are waiting", n)
				}
				return nil
			})
		}
		for _, reference := range []string{"first", "second"} {
			if a, err := s.sales.Do(ctx, key, purchase{1, "holder", reference, 1}); a != sold || err != nil {
				t.Errorf("the holder's %s purchase got %q and %v", reference, a, err)
			}
		}
		return nil
	}))
	callers.Wait()

	if want := strings.Fields("sold sold rejected sold sold rejected over_limit sold"); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if b := d.books(); len(b.orders) != 7 || b.left[1] != 93 {
		t.Errorf("the books have %+v", b)
	}
}

func TestTheManualsOneStatementSellsOnlyTheStock(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../../docs/batches.md")
	must(t, err)
	statement := string(regexp.MustCompile(`WITH taken [^;]*`).Find(page))
	d := startDatabase(t)
	d.offer(1, offer{units: 2})
	for i, want := range []int64{1, 1, 0} {
		if tag, err := d.pool.Exec(t.Context(), statement, 1, "ann", fmt.Sprint(i)); err != nil || tag.RowsAffected() != want {
			t.Errorf("purchase %d got %v and %v, want %d rows", i, tag, err, want)
		}
	}
	if b := d.books(); len(b.orders) != 2 || b.left[1] != 0 {
		t.Errorf("the books have %+v", b)
	}
}
