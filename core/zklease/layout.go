package zklease

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"strconv"
	"strings"
)

// The nodes, which other releases read:
//
//	ROOT/v1/NAMESPACE                        persistent
//	ROOT/v1/NAMESPACE/KEY                    a container: the key's queue
//	ROOT/v1/NAMESPACE/KEY/M-SESSION-ID-SEQ   ephemeral and sequential: a ticket
//	ROOT/v1/NAMESPACE.instance-SESSION       ephemeral: its data is the process's name
//
// M is "x" for exclusive or "s" for shared. SESSION is ZooKeeper's session ID
// and ID the ticket's, in 16 hex digits each, so that the owner can find a node
// whose sequence number it never heard. A ticket's data is a trace in hex, and
// readers ignore whatever follows a line feed.
const (
	layoutVersion = "v1"
	exclusiveMode = "x"
	sharedMode    = "s"
)

// ZooKeeper numbers a node's children with an int32, and stops keeping order
// when that runs out, as it would for a key that is never idle for some months.
// From maxSequence on, a queue takes no more tickets, so it drains and is made
// anew.
const maxSequence = 1_000_000_000

func namespacePath(root, namespace string) (string, error) {
	if !strings.HasPrefix(root, "/") {
		return "", fmt.Errorf("zklease: root %q must start with a slash", root)
	}
	if strings.ContainsFunc(root, forbidden) {
		return "", fmt.Errorf("zklease: root %q has a character that ZooKeeper forbids in a path", root)
	}
	return path.Join(root, layoutVersion, escape(namespace)), nil
}

func forbidden(r rune) bool {
	return r < 0x20 || 0x7f <= r && r <= 0x9f || 0xd800 <= r && r <= 0xf8ff || r >= 0xfff0
}

func queuePath(base, key string) string { return base + "/" + escape(key) }

// instancePath is beside the namespace's node, and no namespace has a dot in its name.
func instancePath(base, session string) string { return base + ".instance-" + session }

// escape turns any bytes into one element of a path, which is not "." or "..".
func escape(s string) string {
	return strings.ReplaceAll(url.QueryEscape(s), ".", "%2E")
}

// ticketPrefix is the name of a ticket's node, less the sequence number.
func ticketPrefix(shared bool, sessionID, ticketID uint64) string {
	mode := exclusiveMode
	if shared {
		mode = sharedMode
	}
	return fmt.Sprintf("%s-%016x-%016x-", mode, sessionID, ticketID)
}

// A queueEntry is what the name of a ticket's node says.
type queueEntry struct {
	name     string
	shared   bool
	sequence int
}

func parseEntry(name string) (queueEntry, error) {
	if parts := strings.Split(name, "-"); len(parts) == 4 && (parts[0] == exclusiveMode || parts[0] == sharedMode) {
		if sequence, err := strconv.Atoi(parts[3]); err == nil {
			return queueEntry{name, parts[0] == sharedMode, sequence}, nil
		}
	}
	// It may stand for a holder, so it can't be passed over.
	return queueEntry{}, fmt.Errorf("node %q in the key's queue is not a ticket of layout %s: %w", name, layoutVersion, errors.ErrUnsupported)
}

// blocker returns the name of the nearest ticket in queue that p must wait for,
// or "" if there is none, and how many tickets are ahead of p.
func (p queueEntry) blocker(queue []string) (name string, ahead int, err error) {
	nearest := queueEntry{sequence: -1}
	for _, name := range queue {
		other, err := parseEntry(name)
		if err != nil {
			return "", 0, err
		}
		if other.sequence < p.sequence {
			ahead++
		}
		if nearest.sequence < other.sequence && other.sequence < p.sequence && (!p.shared || !other.shared) {
			nearest = other
		}
	}
	return nearest.name, ahead, nil
}

func parseTrace(data []byte) string {
	trace, _, _ := strings.Cut(string(data), "\n")
	if len(trace) > 64 {
		return ""
	}
	return trace
}

// checkEpoch refuses a transaction ID that would overflow a fencing token.
// Its upper half counts elections.
func checkEpoch(zxid int64) error {
	if zxid <= 0 || zxid >= 1<<53 {
		return fmt.Errorf("transaction ID %#x does not fit a fencing token, which allows for 2,097,151 leader elections: %w", zxid, errors.ErrUnsupported)
	}
	return nil
}
