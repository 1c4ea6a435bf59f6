package etcdlease

import (
	"fmt"
	"net/url"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/tierlock/tierlock/core"
)

// Version 1 of the layout, which other releases read too:
//
//	PREFIX v1/NAMESPACE/lock/KEY/MODE/SESSION-TICKET = GENERATION TRACE
//	PREFIX v1/NAMESPACE/stamp/KEY                    = (empty)
//	PREFIX v1/NAMESPACE/instance/SESSION             = NAME
//
// NAMESPACE and KEY are escaped as URL path segments, so neither has a slash.
// A key's queue is its tickets in the order of their create revisions.

// A mode says whether a ticket can share its key.
type mode string

const (
	exclusive mode = "x/"
	shared    mode = "s/"
)

// names makes the etcd keys of one session.
type names struct{ root, session string }

func newNames(prefix string, settings core.Settings) names {
	return names{root: prefix + "v1/" + url.PathEscape(settings.Namespace), session: settings.ID}
}

// queue is the prefix of all tickets for key.
func (n names) queue(key string) string {
	return n.root + "/lock/" + url.PathEscape(key) + "/"
}

// conflicting is the prefix of the tickets that one of mode m has to wait for.
func (n names) conflicting(key string, m mode) string {
	if m == shared {
		return n.queue(key) + string(exclusive)
	}
	return n.queue(key)
}

func (n names) ticket(t core.Ticket, m mode) string {
	return fmt.Sprintf("%s%s%s-%x", n.queue(t.Key), m, n.session, t.ID)
}

func (n names) stamp(key string) string {
	return n.root + "/stamp/" + url.PathEscape(key)
}

// instances is the prefix of all sessions' names.
func (n names) instances() string { return n.root + "/instance/" }

// A generation numbers a session's etcd leases, by when they end. It has a fixed width and comes
// first in a ticket's value, so comparing values compares generations.
type generation string

const generationLen = 16

func nthGeneration(n uint64) generation {
	return generation(fmt.Sprintf("%0*x", generationLen, n))
}

func traceOf(ticket *mvccpb.KeyValue) string {
	return string(ticket.Value[min(generationLen, len(ticket.Value)):])
}

// epochOf numbers a grant by its place in the queue. The low bit is the mode,
// which lets Renew name the ticket without the session remembering it.
func epochOf(createRevision int64, m mode) int64 {
	if m == shared {
		return createRevision<<1 | 1
	}
	return createRevision << 1
}

func splitEpoch(epoch int64) (createRevision int64, m mode) {
	if epoch&1 == 1 {
		return epoch >> 1, shared
	}
	return epoch >> 1, exclusive
}

// A position is a ticket's place in its queue at one revision.
type position struct {
	revision int64
	ticket   *mvccpb.KeyValue // nil if it is not in the queue
	blocker  *mvccpb.KeyValue // the nearest conflicting ticket ahead of it, if any
	ahead    int              // how many tickets are ahead of it
	trace    string           // that of the head of the queue
}

// locate finds the ticket called name in a queue.
func locate(queue []*mvccpb.KeyValue, revision int64, name, conflicting string) position {
	pos := position{revision: revision}
	if len(queue) > 0 {
		pos.trace = traceOf(queue[0])
	}
	for _, kv := range queue {
		if string(kv.Key) == name {
			pos.ticket = kv
			break
		}
		pos.ahead++
		if strings.HasPrefix(string(kv.Key), conflicting) {
			pos.blocker = kv
		}
	}
	return pos
}
