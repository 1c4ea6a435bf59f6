package redislease

import (
	"log/slog"
	"sync"
	"sync/atomic"
)

// warnings logs what is wrong with a session's server or user, each thing once.
type warnings struct {
	logger *slog.Logger
	prefix string
	// publishDenied says that the server's last report found PUBLISH refused.
	publishDenied atomic.Bool

	evictionOnce, pollingOnce, noticeOnce sync.Once
}

// checkServer takes in a server's report on its settings.
func (w *warnings) checkServer(policy string, mayPublish bool) {
	if policy != "" && policy != "noeviction" {
		w.evictionOnce.Do(func() {
			w.logger.Warn("tierlock: Redis may evict held locks and idempotency records; set maxmemory-policy to noeviction",
				"maxmemory-policy", policy)
		})
	}
	if w.publishDenied.Store(!mayPublish); !mayPublish {
		w.polling("PUBLISH was refused")
	}
}

func (w *warnings) polling(cause string) {
	w.pollingOnce.Do(func() {
		w.logger.Warn("tierlock: cannot publish or subscribe on this Redis, so waiters poll; "+
			"the server must have these commands, and the ACL allow &"+w.prefix+"tierlock:* +publish +subscribe +ping", "error", cause)
	})
}

func (w *warnings) unreadableNotice(err error) {
	w.noticeOnce.Do(func() { w.logger.Warn("tierlock: unreadable wake-up from Redis", "error", err) })
}
