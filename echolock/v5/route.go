package echolock

import (
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/labstack/echo/v5"

	"github.com/tierlock/tierlock/echolock/internal/shared"
	"github.com/tierlock/tierlock/middleware"
)

// Echo does not export its handler for 404, but an empty router returns it.
var stockNotFound = sync.OnceValue(func() uintptr {
	e := echo.New()
	return shared.Code(e.Router().Route(e.NewContext(&http.Request{URL: new(url.URL)}, nil)))
})

// isStock reports whether h is Echo's own handler for 404.
func isStock(h echo.HandlerFunc) bool { return shared.Code(h) == stockNotFound() }

// routeAside routes r in a spare context, which the caller must release.
func routeAside(e *echo.Echo, r *http.Request) (*echo.Context, echo.HandlerFunc) {
	c := e.AcquireContext()
	c.Reset(r, nil)
	return c, e.Router().Route(c)
}

func matches(info echo.RouteInfo) bool {
	return info.Method != echo.RouteNotFound && info.Name != echo.NotFoundRouteName && info.Name != echo.MethodNotAllowedRouteName
}

func findRoute(c *echo.Context, params []middleware.RouteParam) middleware.Route {
	if c.Path() != "" && matches(c.RouteInfo()) {
		return middleware.Route{Pattern: c.Path(), Params: appendParams(params, c)}
	}

	// There is no route or, under Pre, none yet.
	e, routed := c.Echo(), c.RouteInfo().Name != ""
	spare, handler := routeAside(e, c.Request())
	defer e.ReleaseContext(spare)
	info := spare.RouteInfo()
	if matches(info) && !routed {
		return middleware.Route{Pattern: spare.Path(), Params: appendParams(params, spare)}
	}
	route := shared.Chain{
		Pre: shared.Codes(reflect.ValueOf(e.PreMiddlewares())),
		Use: shared.Codes(reflect.ValueOf(e.Middlewares())),
		Own: shared.Code(adapt(nil)),
	}.NotFound(isStock(handler) || info.Name == echo.MethodNotAllowedRouteName)
	if info.Method == echo.RouteNotFound {
		route.Params = appendParams(params, spare)
	}
	return route
}

func appendParams(params []middleware.RouteParam, c *echo.Context) []middleware.RouteParam {
	encoded := leftEncoded(c)
	for _, param := range c.PathValues() {
		if encoded {
			param.Value = shared.Unescape(param.Value)
		}
		params = append(params, middleware.RouteParam(param))
	}
	return params
}

// leftEncoded reports whether the router has left percent-encoding in the values
// of c. That depends on its settings, which it does not show. So it is given the
// encoded path as a plain one, and any difference is what it decoded before.
func leftEncoded(c *echo.Context) bool {
	r, values := c.Request(), c.PathValues()
	if r.URL.RawPath == "" || !slices.ContainsFunc(values, func(v echo.PathValue) bool { return strings.Contains(v.Value, "%") }) {
		return false
	}
	plain := *r
	plain.URL = &url.URL{Path: r.URL.RawPath}
	spare, _ := routeAside(c.Echo(), &plain)
	defer c.Echo().ReleaseContext(spare)
	return spare.Path() != c.Path() || slices.Equal(spare.PathValues(), values)
}
