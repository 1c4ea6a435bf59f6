package etcdlease

import (
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/tierlock/tierlock/core"
)

// The tickets of a semaphore, in version 1 of the layout:
//
//	PREFIX v1/NAMESPACE/permits/KEY/SESSION-TICKET/TURN = VERSION GENERATION,HELD,WANTED,LIMIT,TRACE
//
// TURN and VERSION are 16 hex digits each. The queue is in the order of create revisions,
// so a new turn is a new key, and the transaction that puts it deletes the earlier one.
var permitValueSyntax = regexp.MustCompile(`^[0-9a-f]{16}([0-9a-f]{16}),(\d{1,5}),(\d{1,5}),(\d{1,5}),(.*)$`)

// semaphore is the prefix of all tickets for the permits of key.
func (n names) semaphore(key string) string {
	return n.root + "/permits/" + url.PathEscape(key) + "/"
}

// permitTicket is the prefix of one ticket's key, whatever its turn is.
func (n names) permitTicket(t core.Ticket) string {
	return fmt.Sprintf("%s%s-%x/", n.semaphore(t.Key), n.session, t.ID)
}

func (n names) permitTurn(req core.PermitRequest) string {
	return fmt.Sprintf("%s%016x", n.permitTicket(req.Ticket), req.Turn)
}

// permitAge starts a ticket's value. Comparing it compares versions, and then generations.
func permitAge(req core.PermitRequest, g generation) string {
	return fmt.Sprintf("%016x%s", req.Version, g)
}

func permitValue(req core.PermitRequest, g generation) string {
	return fmt.Sprintf("%s,%d,%d,%d,%s", permitAge(req, g), req.Held, req.Wanted, req.Limit, req.Trace)
}

// A semaphore is a queue of tickets at one revision.
type semaphore []permitTicket

type permitTicket struct {
	name                string
	generation          generation
	held, wanted, limit int
	trace               string
}

func parsePermitTicket(kv *mvccpb.KeyValue) (permitTicket, error) {
	fields := permitValueSyntax.FindStringSubmatch(string(kv.Value))
	if fields == nil { // It may stand for holders, so it can't be passed over.
		return permitTicket{}, fmt.Errorf("key %q is not a semaphore's ticket of layout v1: %w", kv.Key, errors.ErrUnsupported)
	}
	t := permitTicket{name: string(kv.Key), generation: generation(fields[1]), trace: fields[5]}
	t.held, _ = strconv.Atoi(fields[2]) // each is all digits
	t.wanted, _ = strconv.Atoi(fields[3])
	t.limit, _ = strconv.Atoi(fields[4])
	return t, nil
}

// parseSemaphore reads keys that are in the order of their create revisions.
func parseSemaphore(kvs []*mvccpb.KeyValue) (sem semaphore, err error) {
	sem = make(semaphore, len(kvs))
	for i, kv := range kvs {
		if sem[i], err = parsePermitTicket(kv); err != nil {
			return nil, err
		}
	}
	return sem, nil
}

// find returns the place of the ticket whose key has this prefix, or -1.
func (sem semaphore) find(prefix string) int {
	return slices.IndexFunc(sem, func(t permitTicket) bool { return strings.HasPrefix(t.name, prefix) })
}

// count describes the ticket at place i.
func (sem semaphore) count(i int) (result core.PermitResult) {
	for j, t := range sem {
		if j < i {
			result.Ahead += t.wanted
		}
		if j != i {
			result.Ahead += t.held
		}
		// The head of the queue may have taken permits that it has yet to report.
		if j != i && (j == 0 || t.held > 0) && t.trace != "" {
			result.Trace = t.trace
		}
	}
	return result
}

// room is how many of the permits that the ticket at place i wants it can take.
func (sem semaphore) room(i int) int {
	return min(max(sem[i].limit-sem[i].held-sem.count(i).Ahead, 0), sem[i].wanted)
}

// apply returns the semaphore after an event, and may change sem.
func (sem semaphore) apply(event *mvccpb.Event) (semaphore, error) {
	i := slices.IndexFunc(sem, func(t permitTicket) bool { return t.name == string(event.Kv.Key) })
	if event.Type == mvccpb.DELETE {
		if i >= 0 {
			sem = slices.Delete(sem, i, i+1)
		}
		return sem, nil
	}
	t, err := parsePermitTicket(event.Kv)
	if i < 0 {
		return append(sem, t), err
	}
	sem[i] = t
	return sem, err
}
