package recipes

import (
	"context"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/tierlock/tierlock/core"
)

// serve serves until running ends, and then takes under 30 s to finish what has begun.
func serve(running context.Context, server *http.Server, listener net.Listener, locker *core.Locker) error {
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	var err error
	select {
	case err = <-failed:
	case <-running.Done():
		time.Sleep(5 * time.Second) // for the load balancer to see the readiness probe fail
	}

	ctx, cancel := context.WithTimeout(context.Background(), 20*time.Second) // running has ended
	defer cancel()
	return errors.Join(err, server.Shutdown(ctx), locker.Close(ctx))
}
