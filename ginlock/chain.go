package ginlock

import (
	"reflect"
	"runtime"
	"slices"
	"strings"

	"github.com/gin-gonic/gin"
)

// Gin shows the other handlers of a request only by name.

func ownName() string { return runtime.FuncForPC(reflect.ValueOf(adapt(nil)).Pointer()).Name() }

// endsTheChain reports whether only tierlock's middleware follows tierlock's.
func endsTheChain(c *gin.Context) bool {
	names, own := c.HandlerNames(), ownName()
	first := slices.Index(names, own)
	return first >= 0 && !slices.ContainsFunc(names[first:], func(name string) bool { return name != own })
}

// rendersErrors reports whether middleware outside tierlock's may write c.Errors
// into a response that has begun. Gin's ErrorLogger does so even after a body.
// Of other middleware that is feared only if there is no body.
func rendersErrors(c *gin.Context, hasBody bool) bool {
	names, own := c.HandlerNames(), ownName()
	if first := slices.Index(names, own); first >= 0 {
		names = names[:first]
	}
	return slices.ContainsFunc(names, func(name string) bool {
		silent := strings.Contains(name, ".LoggerWithConfig.") || strings.Contains(name, ".CustomRecoveryWithWriter.")
		return strings.Contains(name, ".ErrorLoggerT.") || !hasBody && !silent
	})
}
