package testredis

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/tierlock/tierlock/core/internal/testrig/testserver"
)

const (
	slots   = 16384
	masters = 3
)

// A Cluster has three masters. It fails over only when told to.
type Cluster struct {
	// Replicas is empty, or Replicas[i] follows Masters[i]. The two change
	// places in a failover.
	Masters, Replicas []*Server

	tb    testing.TB
	moved map[int]int // slot to index in Masters
}

// StartCluster starts three masters, and waits until they serve every slot.
func StartCluster(tb testing.TB, c Config) *Cluster {
	tb.Helper()
	return startCluster(tb, c, masters)
}

// StartReplicatedCluster is StartCluster with a replica for each master.
func StartReplicatedCluster(tb testing.TB, c Config) *Cluster {
	tb.Helper()
	return startCluster(tb, c, 2*masters)
}

func startCluster(tb testing.TB, c Config, size int) *Cluster {
	tb.Helper()
	if !c.AtLeast(tb, 7) {
		tb.Skip("a cluster's second port can't be chosen before Redis 7")
	}
	nodes := make([]*Server, size)
	for i := range nodes {
		bus, node := strconv.Itoa(testserver.Port(tb)), c
		node.Args = append([]string{
			"--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-node-timeout", "60000",
			"--cluster-replica-no-failover", "yes", "--cluster-allow-replica-migration", "no",
			"--repl-ping-replica-period", "1", // CLUSTER SLOTS omits a replica until it has received something
		}, c.Args...)
		nodes[i] = Start(tb, node)
		nodes[i].Do("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		if i < masters {
			nodes[i].Do("CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(firstSlot(i)), strconv.Itoa(firstSlot(i+1)-1))
		}
		for _, earlier := range nodes[:i] {
			earlier.Do("CLUSTER", "MEET", "127.0.0.1", nodes[i].port, bus)
		}
	}
	cl := &Cluster{Masters: nodes[:masters:masters], Replicas: nodes[masters:], tb: tb, moved: map[int]int{}}
	for i, replica := range cl.Replicas {
		replica.awaitText(cl.Masters[i].id(), "CLUSTER", "NODES")
		replica.Do("CLUSTER", "REPLICATE", cl.Masters[i].id())
	}
	cl.awaitAgreement()
	return cl
}

func firstSlot(master int) int { return (master*slots + masters - 1) / masters }

func (s *Server) id() string {
	s.tb.Helper()
	id, _ := s.Do("CLUSTER", "MYID").Text()
	return id
}

func (c *Cluster) nodes() []*Server { return slices.Concat(c.Masters, c.Replicas) }

// awaitAgreement waits until every node serves, and knows every other's role.
func (c *Cluster) awaitAgreement() {
	c.tb.Helper()
	for i, replica := range c.Replicas {
		replica.awaitSync(c.Masters[i])
	}
	for _, node := range c.nodes() {
		node.awaitText("cluster_state:ok", "CLUSTER", "INFO")
		testserver.Await(c.tb, node.Addr+" to learn the layout", func(ctx context.Context) error {
			ranges, err := node.Admin.ClusterSlots(ctx).Result() //nolint:staticcheck // it is what the client itself reads
			for _, r := range ranges {
				i := c.Owner(r.Start)
				if r.Nodes[0].Addr != c.Masters[i].Addr || len(r.Nodes) != 1+len(c.Replicas)/masters {
					return fmt.Errorf("it has %v", ranges)
				}
			}
			return err
		})
	}
}

// Addrs returns the address of every node.
func (c *Cluster) Addrs() []string {
	var addrs []string
	for _, node := range c.nodes() {
		addrs = append(addrs, node.Addr)
	}
	return addrs
}

// Client returns a new client with default options.
func (c *Cluster) Client() *redis.ClusterClient {
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs()})
	c.tb.Cleanup(func() { _ = client.Close() })
	return client
}

// Slot returns the slot of a Redis key.
func (c *Cluster) Slot(key string) int {
	c.tb.Helper()
	slot, _ := c.Masters[0].Do("CLUSTER", "KEYSLOT", key).Int()
	return slot
}

// Owner returns the index in Masters of the node that serves slot.
func (c *Cluster) Owner(slot int) int {
	if i, ok := c.moved[slot]; ok {
		return i
	}
	return slot * masters / slots
}

// Failover kills Masters[i], promotes its replica, and brings the old master
// back as a replica. Writes that the replica lacked are lost.
func (c *Cluster) Failover(i int) {
	c.tb.Helper()
	c.Masters[i].Kill()
	c.Masters[i], c.Replicas[i] = c.Replicas[i], c.Masters[i]
	c.Masters[i].Do("CLUSTER", "FAILOVER", "TAKEOVER")
	c.Replicas[i].Start()
	c.awaitAgreement()
}

// Migrate moves a slot to the next master, one key at a time. It calls midway,
// if that is not nil, before the first key and after each.
func (c *Cluster) Migrate(slot int, midway func()) {
	c.tb.Helper()
	next := (c.Owner(slot) + 1) % masters
	from, to, number := c.Masters[c.Owner(slot)], c.Masters[next], strconv.Itoa(slot)
	to.Do("CLUSTER", "SETSLOT", number, "IMPORTING", from.id())
	from.Do("CLUSTER", "SETSLOT", number, "MIGRATING", to.id())
	for {
		if midway != nil {
			midway()
		}
		keys, _ := from.Do("CLUSTER", "GETKEYSINSLOT", number, "1").StringSlice()
		if len(keys) == 0 {
			break
		}
		from.Do("MIGRATE", "127.0.0.1", to.port, keys[0], "0", "60000")
	}
	c.moved[slot] = next
	for i := range masters { // the new owner first
		c.Masters[(next+i)%masters].Do("CLUSTER", "SETSLOT", number, "NODE", to.id())
	}
}
