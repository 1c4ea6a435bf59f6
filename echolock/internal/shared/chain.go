package shared

import (
	"reflect"
	"regexp"
	"runtime"
	"slices"

	"github.com/tierlock/tierlock/middleware"
)

// Code identifies the code of a function, which all its closures share.
func Code[F any](f F) uintptr { return reflect.ValueOf(f).Pointer() }

// Codes returns the [Code] of each function in a slice.
func Codes(funcs reflect.Value) []uintptr {
	codes := make([]uintptr, funcs.Len())
	for i := range codes {
		codes[i] = funcs.Index(i).Pointer()
	}
	return codes
}

// rewriter matches only the last function in a name, since inlining puts its
// callers before it.
var rewriter = regexp.MustCompile(`Rewrite\w*(\.ToMiddleware|\.func\d+|\.\d+|-fm)*$`)

// A Chain is the middleware that an Echo runs for every request.
type Chain struct {
	Pre, Use []uintptr
	Own      uintptr // tierlock's
}

// NotFound says what may still become of a request that matches no route. stock
// says that the router has chosen its own handler for 404 or 405.
func (c Chain) NotFound(stock bool) middleware.Route {
	all := slices.Concat(c.Pre, c.Use)
	first := slices.Index(all, c.Own)
	if first < 0 {
		return middleware.Route{NotFound: true}
	}
	return middleware.Route{
		NotFound: true,
		Certain:  stock && !slices.ContainsFunc(all[first:], func(code uintptr) bool { return code != c.Own }),
		MayRewrite: slices.ContainsFunc(c.Pre[min(first, len(c.Pre)):], func(code uintptr) bool {
			return rewriter.MatchString(runtime.FuncForPC(code).Name())
		}),
	}
}
