package stacktest

import (
	"net/http"
	"slices"
	"testing"

	"github.com/gin-contrib/timeout"
	"github.com/gin-gonic/gin"
)

// The time-out middleware writes its answer while the handler's goroutine still
// runs. This test has that goroutine finish in the middle of the answer, between
// its status and its body, where a stray write to the real writer shows.
//
// It is not parallel, because timeout.New sets a variable that all its results use.
func TestGinTimeoutKeepsItsAnswer(t *testing.T) {
	send := func(s *site, p protection) answer {
		answering, finished := make(chan struct{}), make(chan struct{})
		outer := []gin.HandlerFunc{
			timeout.New(timeout.WithTimeout(timeLimit), timeout.WithResponse(func(c *gin.Context) {
				c.Status(http.StatusRequestTimeout)
				close(answering)
				<-finished
				_, _ = c.Writer.WriteString("too slow")
			})),
			func(c *gin.Context) {
				defer close(finished)
				c.Next()
			},
		}
		s.front.set(ginRoute(slices.Concat(outer, ginFramework.adapter.chain(s.locker, p)), func(c *gin.Context) {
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
