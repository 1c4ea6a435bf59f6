package zklease

import (
	"errors"
	"fmt"

	"github.com/go-zookeeper/zk"

	"github.com/tierlock/tierlock/core"
)

// refusal returns advice and a mark for an error by which a server refused a request, and
// changed nothing. For any other error the mark is nil.
func refusal(err error) (advice string, mark error) {
	switch {
	case errors.Is(err, zk.ErrNoAuth), errors.Is(err, zk.ErrInvalidACL):
		return "check WithAuth, WithACL and the access lists", errors.ErrUnsupported
	case errors.Is(err, zk.ErrNoChildrenForEphemerals), errors.Is(err, zk.ErrBadArguments):
		return "check that WithRoot names a persistent node", errors.ErrUnsupported
	case hasCode(err, -6): // UNIMPLEMENTED
		return "the servers must be ZooKeeper 3.5 or later, which has container nodes", errors.ErrUnsupported
	case hasCode(err, -119): // NOTREADONLY
		return "the server is read-only: it must be part of a quorum", errors.ErrUnsupported
	case hasCode(err, -124): // SESSIONCLOSEDREQUIRESASLAUTH
		return "the server demands a login: pass WithAuth a scheme from its enforce.auth.schemes", errors.ErrUnsupported
	case hasCode(err, -125): // QUOTAEXCEEDED
		return "a hard quota is reached: raise it", core.ErrDeclined
	case hasCode(err, -127): // THROTTLEDOP
		return "the server is overloaded, and drops requests", core.ErrDeclined
	}
	return "", nil
}

// hasCode recognizes one of the servers' codes that the client has no error for.
func hasCode(err error, code zk.ErrCode) bool {
	return err != nil && err.Error() == fmt.Sprint("unknown error: ", code)
}

// explain adds advice to a refusal, and marks it so that the Locker does not take it for an outage.
func (z *zkSession) explain(err error) error {
	if advice, mark := refusal(err); mark != nil {
		return fmt.Errorf("%w, on the way to or below %s: %s: %w", err, z.base, advice, mark)
	}
	return err
}

// changedNothing reports whether err proves that a transaction changed nothing.
func changedNothing(err error) bool {
	_, refused := refusal(err)
	return refused != nil || errors.Is(err, zk.ErrNoNode) || errors.Is(err, zk.ErrNodeExists) || errors.Is(err, zk.ErrNotEmpty)
}
