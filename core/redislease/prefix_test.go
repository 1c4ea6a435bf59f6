package redislease

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core"
	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
)

func TestPrefixFitsAnACL(t *testing.T) {
	t.Parallel()
	testredis.Each(t, func(t *testing.T, config testredis.Config) {
		server := testredis.Start(t, config)
		server.Do("ACL", "SETUSER", "tierlock", "on", ">PASSWORD", "resetchannels", "~shop:*", "&shop:*", "+@all")
		p := newPair(t, func() redis.UniversalClient { return asUser(t, server) }, WithPrefix("shop:"))
		p.through(nothing)
		nothingWasDenied(t, server)
	})
}

func TestEachPrefixHasLocksOfItsOwn(t *testing.T) {
	t.Parallel()
	cluster := testredis.StartCluster(t, testredis.Config{})
	client := cluster.Client()
	for _, prefix := range []string{"", "shop:", "{shop}:", "{", "}", "a|b|", "*[?", "'\\\n\x00\xff9é --", "}:shop:lock:", root} {
		p := newPair(t, func() redis.UniversalClient { return client }, WithPrefix(prefix))
		p.through(nothing)
		p.a.hold("k") // and leaves it held for the next prefix
		check(t, client.Get(t.Context(), prefix+newNames("", "shop").key(bucketOf("k"), lockKind, "k")).Err())
	}
	if _, err := New(client, WithPrefix("a{}:")).Open(core.Settings{}); err == nil || !strings.Contains(err.Error(), "empty hash tag") {
		t.Errorf("got %v", err)
	}
}
