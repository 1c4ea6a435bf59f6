package testredis_test

import (
	"context"
	"errors"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core/internal/testrig/testredis"
	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

func awaitValue(t *testing.T, c redis.UniversalClient, key, want string) {
	t.Helper()
	testserver.Await(t, key+" to be "+want, func(ctx context.Context) error {
		got, err := c.Get(ctx, key).Result()
		if err == nil && got != want {
			err = errors.New("it is " + got)
		}
		return err
	})
}

func TestOnlyADurableServerSurvivesAKill(t *testing.T) {
	t.Parallel()
	testredis.Each(t, func(t *testing.T, c testredis.Config) {
		for _, c.Durable = range []bool{false, true} {
			s := testredis.Start(t, c)
			s.Do("SET", "k", "v")
			s.Restart()
			if kept, _ := s.Do("EXISTS", "k").Bool(); kept != c.Durable {
				t.Errorf("Durable is %v, but kept is %v", c.Durable, kept)
			}
		}
	})
}

func TestSentinelFailsOverAndBack(t *testing.T) {
	t.Parallel()
	s := testredis.StartSentinel(t, testredis.Config{})
	for _, value := range []string{"first", "second"} {
		old := s.Master
		old.Do("SET", "k", value)
		awaitValue(t, s.Replica.Admin, "k", value)
		s.Failover()
		if s.Replica != old {
			t.Fatal("the old master is not the replica")
		}
		awaitValue(t, s.Client(), "k", value)
	}
}

func TestClusterKeepsAKeyThroughMigrationAndFailover(t *testing.T) {
	t.Parallel()
	c := testredis.StartReplicatedCluster(t, testredis.Config{})
	slot := c.Slot("k")
	first := c.Owner(slot)
	c.Masters[first].Do("SET", "k", "v")
	client := c.Client()
	c.Migrate(slot, func() { awaitValue(t, client, "k", "v") })
	second := c.Owner(slot)
	if second == first {
		t.Fatal("the slot did not move")
	}
	testserver.Await(t, "the replica to have the key", func(ctx context.Context) error {
		if c.Replicas[second].Admin.DBSize(ctx).Val() != 1 {
			return errors.New("it has not")
		}
		return nil
	})
	c.Failover(second)
	awaitValue(t, c.Masters[second].Admin, "k", "v")
}
