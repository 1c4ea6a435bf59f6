package redislease

import (
	"errors"
	"fmt"
	"hash/crc32"
	"net/url"
	"strconv"
	"strings"

	"github.com/tierlock/tierlock/core"
)

// Everything in this file is a stored format, which two releases must agree on.

const (
	root        = "tierlock:v1:"
	lockKind    = "lock:"
	onceKind    = "once:"
	permitsKind = "permits:"

	// Keys are spread over this many hash tags. In a cluster, keys with one
	// tag share a script call and an epoch counter.
	buckets = 256
)

// names makes the Redis keys and channels of one namespace.
type names struct {
	root      string // with the user's prefix
	namespace string // escaped, between colons
}

func newNames(prefix, namespace string) names {
	return names{prefix + root, ":" + url.QueryEscape(namespace) + ":"}
}

// channel names the channel of a session's notices.
func (n names) channel(session string) string { return n.root + "wake:" + session }

func bucketOf(key string) uint8 {
	sum := ^uint32(0)
	for i := range len(key) { // crc32.ChecksumIEEE, without a copy of key
		sum = crc32.IEEETable[byte(sum)^key[i]] ^ sum>>8
	}
	return uint8(^sum)
}

// key names a lock, a record or a semaphore. The tag comes first, so no brace in key counts.
func (n names) key(bucket uint8, kind, key string) string {
	const digits = "0123456789abcdef"
	hi, lo := bucket>>4, bucket&15
	return n.root + "{" + digits[hi:hi+1] + digits[lo:lo+1] + "}" + n.namespace + kind + key
}

// bucketCounter names the epoch counter of one bucket in a cluster.
func (n names) bucketCounter(bucket uint8) string { return n.key(bucket, "epoch", "") }

// counter names the epoch counter of a server that takes any keys in one script.
func (n names) counter() string { return n.root + "{all}" + n.namespace + "epoch" }

// ticketName is how a lock record refers to a ticket.
func ticketName(session string, id uint64) string {
	var buf [40]byte
	return string(strconv.AppendUint(append(append(buf[:0], session...), ':'), id, 16))
}

// parseNotice reads a message on a session's channel, about a lock or a semaphore:
//
//	1|ticket's ID|epoch, or 0|trace|Redis key
//	1|ticket's ID|its version,permits ahead|trace|Redis key
func (n names) parseNotice(message string) (core.Notice, error) {
	parts := strings.SplitN(message, "|", 5)
	if len(parts) != 5 || parts[0] != "1" {
		return core.Notice{}, fmt.Errorf("redislease: notice %.80q is not of version 1", message)
	}
	id, idErr := strconv.ParseUint(parts[1], 16, 64)
	notice, kind, numberErr := parseNoticeNumbers(parts[2])
	trace, stored := parts[3], parts[4]
	key := stored[min(len(stored), len(n.root)+len("{00}")+len(n.namespace)+len(kind)):]
	if idErr != nil || id == 0 || numberErr != nil ||
		len(trace) > 64 || strings.Trim(trace, "0123456789abcdefABCDEF") != "" ||
		key == "" || len(key) > core.MaxKeyLen || stored != n.key(bucketOf(key), kind, key) {
		return core.Notice{}, fmt.Errorf("redislease: notice %.80q is malformed", message)
	}
	notice.Ticket, notice.Trace = core.Ticket{Key: key, ID: id}, trace
	return notice, nil
}

// parseNoticeNumbers reads the middle part of a notice, and says which kind of key it is for.
func parseNoticeNumbers(part string) (notice core.Notice, kind string, err error) {
	first, second, isCount := strings.Cut(part, ",")
	if !isCount {
		epoch, err := strconv.ParseUint(part, 10, 53)
		return core.Notice{Epoch: int64(epoch)}, lockKind, err
	}
	version, versionErr := strconv.ParseUint(first, 10, 64)
	ahead, aheadErr := strconv.ParseUint(second, 10, 31)
	return core.Notice{Permits: true, Version: version, Ahead: int(ahead)}, permitsKind, errors.Join(versionErr, aheadErr)
}
