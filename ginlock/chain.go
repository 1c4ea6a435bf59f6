package ginlock

import (
	"reflect"
	"runtime"
	"slices"
	"strings"

	"github.com/gin-gonic/gin"
)

// Gin shows the other handlers of a request only by name.

func nameOf(h gin.HandlerFunc) string { return runtime.FuncForPC(reflect.ValueOf(h).Pointer()).Name() }

func isIdempotent(name string) bool { return name == nameOf(handler{}.idempotent) }

func isOwn(name string) bool { return isIdempotent(name) || name == nameOf(handler{}.lock) }

// endsTheChain reports whether only tierlock's middleware follows tierlock's.
func endsTheChain(c *gin.Context) bool {
	names := c.HandlerNames()
	first := slices.IndexFunc(names, isOwn)
	return first >= 0 && !slices.ContainsFunc(names[first:], func(name string) bool { return !isOwn(name) })
}

// rendersErrors reports whether middleware outside Idempotent may write c.Errors
// into a response that has begun. Gin's ErrorLogger does so even after a body.
// Unknown middleware is taken to do so only if there is no body.
func rendersErrors(c *gin.Context, hasBody bool) bool {
	names := c.HandlerNames()
	for i, name := range slices.Backward(names) {
		if isIdempotent(name) {
			names = names[:i]
			break
		}
	}
	return slices.ContainsFunc(names, func(name string) bool {
		silent := isOwn(name) || strings.Contains(name, ".LoggerWithConfig.") || strings.Contains(name, ".CustomRecoveryWithWriter.")
		return strings.Contains(name, ".ErrorLoggerT.") || !hasBody && !silent
	})
}
