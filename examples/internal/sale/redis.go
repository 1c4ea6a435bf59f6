package sale

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
)

// ErrAddress says that [Config.Redis] cannot be understood.
var ErrAddress = errors.New("want host:port, or a redis:// or rediss:// URL")

func parseAddress(address string) (*redis.Options, error) {
	address = strings.TrimSpace(address)
	if strings.Trim(address, "0123456789") == "" {
		return nil, fmt.Errorf("%w: %q has no host", ErrAddress, address)
	}
	if !strings.Contains(address, "://") {
		address = "redis://" + address
	}
	options, err := redis.ParseURL(address)
	if whole, ok := errors.AsType[*url.Error](err); ok {
		err = whole.Err // the rest repeats the address, with its password
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrAddress, err)
	}
	return options, nil
}

// connect returns a client of a Redis that answers, and can hold the books.
func connect(ctx context.Context, address string) (*redis.Client, error) {
	options, err := parseAddress(address)
	if err != nil {
		return nil, err
	}
	options.ContextTimeoutEnabled = true
	options.MaxRetries = -1 // resending RPUSH would enter an order twice
	logging.Disable()       // go-redis would print the errors that it also returns
	rdb := redis.NewClient(options)

	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	info, err := rdb.Info(ctx).Result()
	if strings.Contains(info, "cluster_enabled:1") {
		err = errors.New("it is part of a cluster, and this example needs a single server")
	}
	if err != nil {
		_ = rdb.Close()
		return nil, fmt.Errorf("cannot use Redis at %s: %w", options.Addr, err)
	}
	return rdb, nil
}
