package middleware

import (
	"context"
	"errors"
	"testing"
)

func TestOnlyLargeParsesTakeTurns(t *testing.T) {
	const small, large = 1 << 20, 8 << 20
	first, err := post(t, "", "").reserve(large)
	if err != nil {
		t.Fatal(err)
	}
	left := post(t, "", "")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	left.Request = left.WithContext(ctx)
	if _, err := left.reserve(large); !errors.Is(err, errNoScratch) {
		t.Errorf("a second large parse got %v", err)
	}
	s, err := left.reserve(small)
	if s.refund(); err != nil {
		t.Errorf("a small parse got %v", err)
	}

	next, served := post(t, "", ""), make(chan error)
	go func() {
		s, err := next.reserve(large)
		s.refund()
		served <- err
	}()
	first.refund()
	if err := <-served; err != nil {
		t.Errorf("the next large parse got %v", err)
	}
}

func TestAQueryPartDoesNotSkipAFormThatItHasNoRoomToParse(t *testing.T) {
	r := post(t, mediaForm, "sku="+string(make([]byte, 100<<10)))
	r.URL.RawQuery, r.x.body.buffer.budget = "sku=hat", 150<<10
	if value, err := Query("sku").value(r); !errors.Is(err, errNoScratch) {
		t.Errorf("got %q, %v", value, err)
	}
}
