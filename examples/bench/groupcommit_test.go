package main

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
)

func TestYardstickTakesAllWhoCameBeforeItHadTheRow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		row, down := make(chan error), errors.New("down")
		buy := startGroupCommit(t.Context(), func(_ context.Context, take func() []int64) (int, error) {
			if err := <-row; err != nil {
				return 0, err
			}
			return len(take()) - 1, nil
		})
		for _, c := range []struct {
			row  error
			want [3]error
		}{{nil, [3]error{nil, nil, errSoldOut}}, {down, [3]error{down, down, down}}} {
			var got [3]error
			for i := range got {
				go func() { got[i] = buy(t.Context(), int64(i)) }()
				synctest.Wait()
			}
			row <- c.row
			if synctest.Wait(); got != c.want {
				t.Errorf("got %v, want %v", got, c.want)
			}
		}
	})
}
