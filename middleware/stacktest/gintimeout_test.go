package stacktest

import (
	"net/http"
	"slices"
	"testing"

	"github.com/gin-contrib/timeout"
	"github.com/gin-gonic/gin"
)

var ginTimeout = timeout.New(timeout.WithTimeout(timeLimit))

// ginTimeoutRoute puts chain behind cutOff, which is gin-contrib's time-out.
//
// That middleware reads c.Request and c.Keys from its own goroutine, so the race
// detector reports any later middleware that sets them, tierlock's included. The
// handler takes the mutex of the time-out's writer once, which orders the two.
func ginTimeoutRoute(cutOff gin.HandlerFunc, chain []gin.HandlerFunc, h gin.HandlerFunc) http.Handler {
	const writerKey = "time-out writer"
	noteWriter := func(c *gin.Context) { c.Set(writerKey, c.Writer) }
	return ginRoute(slices.Concat(gin.HandlersChain{cutOff, noteWriter}, chain), func(c *gin.Context) {
		c.MustGet(writerKey).(gin.ResponseWriter).WriteHeader(-1) // which sets no status
		h(c)
	})
}

// The time-out middleware writes its answer while the handler's goroutine still
// runs. This test has that goroutine finish in the middle of the answer, between
// its status and its body, where a stray write to the real writer shows.
//
// It is not parallel, because timeout.New sets a variable that all its results use.
func TestGinTimeoutKeepsItsAnswer(t *testing.T) {
	send := func(s *site, p protection) answer {
		answering, finished := make(chan struct{}), make(chan struct{})
		cutOff := timeout.New(timeout.WithTimeout(timeLimit), timeout.WithResponse(func(c *gin.Context) {
			c.Status(http.StatusRequestTimeout)
			close(answering)
			<-finished
			_, _ = c.Writer.WriteString("too slow")
		}))
		chain := slices.Insert(ginFramework.adapter.chain(s.locker, p), 0, func(c *gin.Context) {
			defer close(finished)
			c.Next()
		})
		s.front.set(ginTimeoutRoute(cutOff, chain, func(c *gin.Context) {
			<-answering
			c.JSON(http.StatusCreated, order{})
		}))
		s.request = request{path: "/products/42/buy", key: "key"}
		return s.send().without(incidental...)
	}

	for _, p := range []protection{{lock}, {idempotent}, {idempotent, lock}} {
		t.Run(p.String(), func(t *testing.T) {
			onFakeClock(t, func(t *testing.T, s *site) {
				bare := send(s, nil)
				if bare.status != http.StatusRequestTimeout {
					t.Fatalf("without tierlock, the answer is %v", bare)
				}
				if diff := send(s, p).diff(bare); diff != "" {
					t.Error(diff)
				}
			})
		})
	}
}
