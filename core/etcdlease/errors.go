package etcdlease

import (
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/tierlock/tierlock/core"
)

// explain names the call that failed. If the error is etcd's refusal, it adds advice and
// marks the error so that the Locker does not take it for an outage.
func (s *session) explain(call string, err error) error {
	var advice string
	mark := errors.ErrUnsupported
	switch {
	case errors.Is(err, rpctypes.ErrPermissionDenied):
		advice = fmt.Sprintf("the etcd user needs to read and write the prefix %q: grant that, or change WithPrefix", s.names.root+"/")
	case isAny(err, rpctypes.ErrUserEmpty, rpctypes.ErrAuthFailed, rpctypes.ErrUserNotFound):
		advice = "etcd wants a login: check Username and Password in the client's Config"
	case isAny(err, rpctypes.ErrTooManyOps, rpctypes.ErrRequestTooLarge):
		advice = "one key's request passes etcd's limits: raise --max-txn-ops or --max-request-bytes"
	case errors.Is(err, rpctypes.ErrNoSpace):
		advice, mark = "etcd is at its quota: compact, defragment and disarm the alarm, and turn on auto-compaction", core.ErrDeclined
	case errors.Is(err, rpctypes.ErrTooManyRequests):
		advice, mark = "etcd is behind with its writes", core.ErrDeclined
	default:
		return fmt.Errorf("etcdlease: %s: %w", call, err)
	}
	return fmt.Errorf("etcdlease: %s: %s (%w): %w", call, advice, mark, err)
}

// partMayWork reports whether a transaction that failed so may work with fewer keys in it.
func partMayWork(err error) bool {
	return isAny(err, rpctypes.ErrPermissionDenied, rpctypes.ErrTooManyOps, rpctypes.ErrRequestTooLarge)
}

func isAny(err error, targets ...error) bool {
	return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) })
}
