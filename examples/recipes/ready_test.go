package recipes

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/redislease"
)

func TestReady(t *testing.T) {
	inWorld(t, "with no other traffic", func(w world) {
		running, stop := context.WithCancel(w.Context())
		wantStatuses := func(when, statuses string) {
			w.Helper()
			want(w, when, fmt.Sprint(send(ready(running, w.lockers[0]), "").Code, send(ready(w.Context(), w.lockers[1]), "").Code), statuses)
		}
		wantStatuses("at first", "200 200")
		w.Down()
		wantStatuses("in an outage", "503 503")
		w.Up()
		w.Disconnect(w.lockers[0])
		wantStatuses("with one cut off", "503 200")
		w.Reconnect(w.lockers[0])
		wantStatuses("afterwards", "200 200")
		stop()
		wantStatuses("with one shutting down", "503 200")
	})
}

func TestReadyWithASilentStore(t *testing.T) {
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	rdb := redis.NewClient(&redis.Options{Addr: silent.Addr().String()})
	locker, err := core.New("shop", redislease.New(rdb))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = locker.Close(t.Context()) })
	defer rdb.Close()
	if w := send(ready(t.Context(), locker), ""); w.Code != http.StatusServiceUnavailable || w.Body.String() != "not ready\n" {
		t.Errorf("got %d %q", w.Code, w.Body)
	}
}
