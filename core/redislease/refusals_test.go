package redislease

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
)

func wantUnsupported(t *testing.T, err error, naming string) {
	t.Helper()
	if !errors.Is(err, errors.ErrUnsupported) || errors.Is(err, core.ErrUnavailable) || !strings.Contains(err.Error(), naming) {
		t.Errorf("got %v, want ErrUnsupported naming %s", err, naming)
	}
}

func TestAMissingCommandIsNoOutage(t *testing.T) {
	t.Parallel()
	testredis.Each(t, func(t *testing.T, config testredis.Config) {
		firstCall := func(server *testredis.Server, client *redis.Client, naming string) {
			t.Helper()
			var opts []Option
			if naming == "WAIT" {
				opts = append(opts, WithReplicaAcks(1, time.Second))
			}
			l, log := openLocker(t, New(client, opts...))
			_, err := l.Lock(t.Context(), "k", core.LocalOnOutage())
			wantUnsupported(t, err, naming)
			if naming != "MGET" { // which only locks need
				_, _, err = l.Once(t.Context(), naming, nil, returning(nil))
				wantUnsupported(t, err, naming)
			}
			if log.count("unavailable") > 0 {
				t.Errorf("without %s, the log has %q", naming, log.text.String())
			}
			check(t, l.Close(t.Context()))
			if keys := server.Admin.Keys(t.Context(), "*:lock:*").Val(); len(keys) > 0 {
				t.Errorf("without %s, %q are left", naming, keys)
			}
		}
		for _, command := range []string{"EVAL", "EVALSHA", "WAIT", "TIME"} {
			renamed := config
			renamed.Args = []string{"--rename-command", command, "hidden"}
			server := testredis.Start(t, renamed)
			firstCall(server, server.Client(), command)
		}
		server := testredis.Start(t, config)
		for denial, naming := range map[string]string{
			"-eval": "EVAL", "-evalsha": "EVALSHA", "-wait": "WAIT", "-time": "TIME", "-mget": "MGET", "-set": "SET", "resetkeys": "WithPrefix",
		} {
			server.Do("SCRIPT", "FLUSH")
			server.Do("ACL", "SETUSER", "tierlock", "reset", "on", ">PASSWORD", "~*", "allchannels", "+@all", denial)
			firstCall(server, asUser(t, server), naming)
		}
	})
}

func TestAClusterClientOfAPlainServerIsNoOutage(t *testing.T) {
	t.Parallel()
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{testredis.Start(t, testredis.Config{}).Addr}})
	t.Cleanup(func() { _ = client.Close() })
	l, _ := openLocker(t, New(client))
	wantUnsupported(t, l.Do(t.Context(), "k", noWork), "cluster mode")
}

func TestADeniedKeySparesItsBatch(t *testing.T) {
	t.Parallel()
	testredis.Each(t, func(t *testing.T, config testredis.Config) {
		server := testredis.Start(t, config)
		server.Do("ACL", "SETUSER", "tierlock", "on", ">PASSWORD", "~*:epoch", "~*:ours*", "+@all")
		claim := func(key string) core.SwapRequest {
			return core.SwapRequest{Key: key, New: []byte("claim"), Keep: time.Hour}
		}
		got := newPeer(t, asUser(t, server)).Swap(t.Context(), []core.SwapRequest{claim("theirs"), claim("ours1"), claim("ours2")})
		if wantUnsupported(t, got[0].Err, "once:theirs"); !got[1].Swapped || !got[2].Swapped {
			t.Errorf("got %+v", got)
		}
	})
}

func TestATooLargeResultSuffersAlone(t *testing.T) {
	t.Parallel()
	testredis.Each(t, func(t *testing.T, config testredis.Config) {
		for _, c := range []struct {
			limit string
			size  int
		}{{"proto-max-bulk-len", mib + 1}, {"proto-max-bulk-len", 16 * mib}, {"client-query-buffer-limit", 2 * mib}} {
			config.Args = []string{"--" + c.limit, "1mb"}
			server := testredis.Start(t, config)
			var sends atomic.Int64
			l, log := openLocker(t, New(meteredClient(t, server, func(data []byte) {
				if bytes.Contains(data, []byte("<result>")) {
					sends.Add(1)
				}
			})))
			result := append([]byte("<result>"), make([]byte, c.size-len("<result>"))...)
			whileLocking(t, l, 1, onceGives(t, l, result, false))
			if log.count(c.limit) != 1 || log.count("unavailable") > 0 {
				t.Errorf("%v: the log has %q", c, log.text.String())
			}
			if _, _, err := l.Once(t.Context(), "0", nil, returning(nil)); !errors.Is(err, core.ErrOutcomeUnknown) {
				t.Errorf("%v: a retry got %v", c, err)
			}
			check(t, onceGives(t, l, result[:900<<10], false)("smaller"))
			check(t, l.Close(t.Context()))
			// One is the smaller result. A server that hangs up without a word is asked twice.
			if n := sends.Load(); n < 2 || n > 3 {
				t.Errorf("%v: %d results were sent", c, n)
			}
		}
	})
}

func TestAFullRedisStillReplays(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	first, _ := openLocker(t, New(server.Client()))
	check(t, onceGives(t, first, []byte("result"), false)("stored"))
	_, _, _ = first.Once(t.Context(), "freed", nil, func(context.Context) ([]byte, error) { return nil, core.Retryable(errors.New("no")) })
	server.Do("CONFIG", "SET", "maxmemory", "1")

	l, _ := openLocker(t, New(server.Client()))
	claim := onceGives(t, l, nil, false)
	for _, start := range []func() error{
		func() error { return l.Do(t.Context(), "new", noWork) },
		func() error { return claim("new") },
		func() error { return claim("new") },
		func() error { return claim("freed") },
	} {
		if err := start(); !errors.Is(err, core.ErrDeclined) || !errors.Is(err, core.ErrUnavailable) {
			t.Errorf("a new key got %v", err)
		}
		check(t, onceGives(t, l, []byte("result"), true)("stored"))
	}
	check(t, l.Close(t.Context()))
	if keys := server.Admin.Keys(t.Context(), "*:new").Val(); len(keys) > 0 {
		t.Errorf("refused calls have added %q", keys)
	}
}

// A replyError is an error as a server would reply with it.
type replyError string

func (e replyError) Error() string { return string(e) }
func (replyError) RedisError()     {}

func TestWordings(t *testing.T) {
	for text, want := range map[replyError]refusal{
		"ERR command eval not support for normal user":                                       refusedCommand,
		"ERR This Redis command is not allowed from script script: 0c80, on @user_script:19": refusedCommand,
		"ERR unknown command 'evalsha', with args beginning with: 'the same slot'":           refusedCommand,
		"ERR bad lua script for redis cluster, first parameter must be a literal string":     refusedCommand,
		"ERR 'EVAL' command keys must in same slot":                                          refusedSlots,
		"ERR Cross-slot queries are disabled.":                                               refusedSlots,
		"OOM command not allowed when used memory > 'maxmemory'.":                            refusedForMemory,
		"MISCONF Commands that may modify the data set are disabled":                         notRefused,
		"ERR WAIT cannot be used with replica instances.":                                    notRefused,
		"WRONGPASS invalid username-password pair or user is disabled.":                      notRefused,
		"LOADING Redis is loading the dataset in memory":                                     notRefused,
	} {
		if got := refusalOf(text); got != want {
			t.Errorf("%q is refusal %d, want %d", text, got, want)
		}
	}
}

// A slotChecker is a hook that refuses a script with keys of two hash tags, as a proxy does.
type slotChecker struct {
	tripCounter
	refused atomic.Int64
}

func (c *slotChecker) refuses(cmd redis.Cmder) bool {
	if !strings.HasPrefix(cmd.Name(), "eval") {
		return false
	}
	args := cmd.Args()
	tag, _, _ := strings.Cut(args[3].(string), "}")
	if !slices.ContainsFunc(args[4:3+args[2].(int)], func(key any) bool { return !strings.HasPrefix(*key.(*string), tag) }) {
		return false
	}
	c.refused.Add(1)
	cmd.SetErr(replyError("ERR 'EVALSHA' command keys must in same slot"))
	return true
}

func (c *slotChecker) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if c.refuses(cmd) {
			return cmd.Err()
		}
		return next(ctx, cmd)
	}
}

func (c *slotChecker) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		return next(ctx, slices.DeleteFunc(slices.Clone(cmds), c.refuses))
	}
}

func TestAProxyThatNeedsKeysBySlot(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	for wantRefused, opts := range [][]Option{{WithKeysBySlot()}, nil} {
		client, proxy := server.Client(), &slotChecker{}
		client.AddHook(proxy)
		p := newPeer(t, client, opts...)
		check(t, p.release(p.hold("first").Ticket))
		held := p.holdMany(50)
		check(t, errors.Join(p.Renew(t.Context(), held)...))
		if n := proxy.refused.Load(); n != int64(wantRefused) {
			t.Errorf("%d scripts were refused, want %d", n, wantRefused)
		}
		server.Do("FLUSHALL")
	}
}

func TestAFirstCallDoesNotSendAScriptThatRedisHas(t *testing.T) {
	t.Parallel()
	server := testredis.Start(t, testredis.Config{})
	newPeer(t, server.Client()).hold("first")
	before := server.Stat("total_net_input_bytes")
	newPeer(t, server.Client()).hold("second")
	if n := server.Stat("total_net_input_bytes") - before; n > 1000 {
		t.Errorf("a new client sent %d bytes for one lock", n)
	}
}
