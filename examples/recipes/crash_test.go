package recipes

import (
	"context"
	"errors"
	"testing"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/locktest"
)

func TestACrashSellsNoSecondUnit(t *testing.T) {
	store := locktest.NewStore()
	defer store.Close()
	first, second := store.NewLocker(), store.NewLocker() // two processes

	sold := 0
	sell := func(context.Context) ([]byte, error) {
		sold++
		store.Kill(first) // after the commit, and before the answer
		return []byte("order 1"), nil
	}
	_, _, _ = buyOne(t.Context(), first, "42", "ann", sell)

	_, _, err := buyOne(t.Context(), second, "42", "ann", sell)
	if sold != 1 || !errors.Is(err, core.ErrOutcomeUnknown) {
		t.Errorf("sold %d, and the retry got %v", sold, err)
	}
}
