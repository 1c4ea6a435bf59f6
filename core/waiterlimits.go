package core

import (
	"fmt"
	"sync/atomic"
)

// waiterLimits counts everybody who waits in the process: for a lock or a permit, in a
// batch, or for the result of a Once attempt.
type waiterLimits struct {
	perKey, total int
	count         atomic.Int64
}

// Admit counts one more waiter, who makes so many for its key, or refuses it.
func (w *waiterLimits) Admit(forKey int) error { return w.admit(forKey, int64(w.total)) }

func (w *waiterLimits) admit(forKey int, total int64) error {
	if forKey > w.perKey {
		return fmt.Errorf("%w: the limit for one key is %d", ErrOverloaded, w.perKey)
	}
	if w.count.Add(1) > total {
		w.Leave(1)
		return fmt.Errorf("%w: the limit for all keys is %d", ErrOverloaded, total)
	}
	return nil
}

func (w *waiterLimits) Leave(n int) { w.count.Add(int64(-n)) }
