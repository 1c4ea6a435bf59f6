package zklease

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"

	"github.com/tierlock/tierlock/core"
)

// The nodes of a semaphore, in version 1 of the layout:
//
//	ROOT/v1/NAMESPACE/KEY.permits                                          a container
//	ROOT/v1/NAMESPACE/KEY.permits/p-SESSION-ID-TURN-HELD-WANTED-PLACE-SEQ  a ticket
//
// No lock's node has a dot in its name. Names say all there is to know of a ticket, so
// one listing is a snapshot of the queue. To change a ticket, one transaction creates
// a node and deletes the old one. PLACE is the sequence number of the node that began
// the turn, and is empty in that node itself.
var permitNodeSyntax = regexp.MustCompile(`^p-[0-9a-f]{16}-[0-9a-f]{16}-([0-9a-f]{1,16})-(\d{1,5})-(\d{1,5})-(\d{0,10})-(\d{10})$`)

func semaphorePath(base, key string) string { return queuePath(base, key) + ".permits" }

// permitPrefix starts the name of each node that a semaphore's ticket has.
func permitPrefix(sessionID, ticketID uint64) string {
	return fmt.Sprintf("p-%016x-%016x-", sessionID, ticketID)
}

// A permitEntry is what the name of a node says of a semaphore's ticket.
type permitEntry struct {
	turn         uint64
	held, wanted int
	place        int64
}

// permitLabel is the part of a name between its prefix and its sequence number. old is
// the node that is replaced, or zero.
func permitLabel(req core.PermitRequest, old permitEntry) string {
	place := ""
	if req.Turn == old.turn {
		place = strconv.FormatInt(old.place, 10)
	}
	return fmt.Sprintf("%x-%d-%d-%s-", req.Turn, req.Held, req.Wanted, place)
}

func parsePermitEntry(name string) (e permitEntry, err error) {
	fields := permitNodeSyntax.FindStringSubmatch(name)
	if fields == nil { // It may stand for holders, so it can't be passed over.
		return e, fmt.Errorf("node %q in the key's semaphore is not a ticket of layout %s: %w", name, layoutVersion, errors.ErrUnsupported)
	}
	e.turn, _ = strconv.ParseUint(fields[1], 16, 64) // each is all digits, and in range
	e.held, _ = strconv.Atoi(fields[2])
	e.wanted, _ = strconv.Atoi(fields[3])
	e.place, _ = strconv.ParseInt(cmp.Or(fields[4], fields[5]), 10, 64)
	return e, nil
}

// ahead counts the permits in queue that are ahead of e.
func (e permitEntry) ahead(queue []string) (permits int, err error) {
	for _, name := range queue {
		other, err := parsePermitEntry(name)
		switch {
		case err != nil:
			return 0, err
		case other.place < e.place:
			permits += other.held + other.wanted
		case other.place > e.place:
			permits += other.held
		}
	}
	return permits, nil
}
