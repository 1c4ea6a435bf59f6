package ledger

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"github.com/tierlock/tierlock/examples/bench/internal/stores"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// The subtests share one server, and each begins a sale of three units.
func TestOnPostgreSQL(t *testing.T) {
	server, err := stores.Start(t.Context(), stores.PostgreSQL)
	if errors.Is(err, exec.ErrNotFound) && os.Getenv("TIERLOCK_REQUIRE_SERVERS") != "1" {
		t.Skip(err)
	}
	must(t, err)
	defer server.Close()
	l, err := Open(t.Context(), server.URL(), 1)
	must(t, err)
	defer l.Close()
	sale := func(name string, test func(*testing.T, *Ledger)) {
		t.Run(name, func(t *testing.T) {
			must(t, l.Reset(t.Context(), 3))
			test(t, l)
		})
	}
	sale("no way oversells", noWayOversells)
	sale("an older token is fenced off", olderTokenIsFencedOff)
	sale("a key has one order", func(t *testing.T, l *Ledger) { keyHasOneOrder(t, l, server.Store) })
	sale("the audit sees each kind of gap", auditSeesEachGap)
	sale("commits that wait for no disk are refused", asynchronousCommitIsRefused)
}

func keyHasOneOrder(t *testing.T, l *Ledger, store stores.Store) {
	db, err := store.SQL(1)
	must(t, err)
	defer db.Close()
	must(t, l.OpenCheckout(t.Context(), 2))
	buy := func(key, fingerprint string) (string, error) {
		return Once(t.Context(), db, Key{"ann", key, []byte(fingerprint)}, func(tx *sql.Tx) (string, error) {
			order, err := CheckOut(t.Context(), tx, 2, 7)
			return fmt.Sprint(order), err
		})
	}
	for _, key := range []string{"1", "1", "2"} {
		if order, err := buy(key, "same"); order != key || err != nil {
			t.Errorf("key %s got order %s, %v", key, order, err)
		}
	}
	if _, err := buy("1", "other"); !errors.Is(err, ErrKeyReused) {
		t.Errorf("another request got %v", err)
	}
	_, err = l.Audit(t.Context(), 2)
	must(t, err)
}

func noWayOversells(t *testing.T, l *Ledger) {
	ctx := t.Context()
	for name, sellTwo := range map[string]func() (int, error){
		"Fenced":      func() (int, error) { return l.Fenced(ctx, 1, []int64{7, 8}) },
		"Transaction": func() (int, error) { return l.Transaction(ctx, func() []int64 { return []int64{7, 8} }) },
		"Stepwise":    func() (int, error) { return l.Stepwise(ctx, func() []int64 { return []int64{7, 8} }) },
	} {
		must(t, l.Reset(ctx, 3))
		for _, want := range []int{2, 1, 0} {
			if sold, err := sellTwo(); sold != want || err != nil {
				t.Errorf("%s sold %d, %v; want %d", name, sold, err, want)
			}
		}
		if commits, err := l.Audit(ctx, 3); commits != 2 || err != nil {
			t.Errorf("%s made orders in %d commits, %v; want 2", name, commits, err)
		}
	}
	must(t, l.Reset(ctx, 1))
	for _, want := range []bool{true, false} {
		if sold, err := l.Statement(ctx, 7); sold != want || err != nil {
			t.Errorf("Statement gave %v, %v; want %v", sold, err, want)
		}
	}
	_, err := l.Audit(ctx, 1)
	must(t, err)
}

func olderTokenIsFencedOff(t *testing.T, l *Ledger) {
	_, err := l.Fenced(t.Context(), 5, []int64{7})
	must(t, err)
	if sold, err := l.Fenced(t.Context(), 4, []int64{8}); sold != 0 || !errors.Is(err, ErrFenced) {
		t.Errorf("sold %d, %v; want ErrFenced", sold, err)
	}
	_, err = l.Audit(t.Context(), 1)
	must(t, err)
}

func auditSeesEachGap(t *testing.T, l *Ledger) {
	for _, c := range []struct {
		damage  string
		toldYes int64
		want    string
	}{
		{"", 1, "1 buyers were told yes, there are 2 orders, and 2 units are gone"},
		{"DELETE FROM orders WHERE buyer = 7", 2, "2 buyers were told yes, there are 1 orders, and 2 units are gone"},
		{"UPDATE products SET stock = stock + 1", 2, "2 buyers were told yes, there are 2 orders, and 1 units are gone"},
	} {
		must(t, l.Reset(t.Context(), 3))
		_, err := l.Fenced(t.Context(), 1, []int64{7, 8})
		must(t, err)
		_, err = l.pool.Exec(t.Context(), c.damage)
		must(t, err)
		if _, err := l.Audit(t.Context(), c.toldYes); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("after %q: got %v, want %q", c.damage, err, c.want)
		}
	}
}

func asynchronousCommitIsRefused(t *testing.T, l *Ledger) {
	_, err := l.pool.Exec(t.Context(), "SET synchronous_commit = off")
	must(t, err)
	defer l.pool.Reset()
	if err := l.CheckDurable(t.Context()); err == nil || !strings.Contains(err.Error(), "synchronous_commit is off") {
		t.Errorf("got %v, want a refusal", err)
	}
}

func TestFolderInMemoryIsRefused(t *testing.T) {
	const folder = "/dev/shm"
	if _, err := os.Stat(folder); err != nil || runtime.GOOS != "linux" {
		t.Skip("no tmpfs is known here")
	}
	if err := checkOnDisk(folder); !errors.Is(err, ErrInMemory) {
		t.Errorf("got %v, want ErrInMemory", err)
	}
}
