package echolock

import (
	"net/url"
	"sync"

	"github.com/labstack/echo/v4"

	"github.com/tierlock/tierlock/middleware"
)

// A routeTable remembers which routes are real. Echo reports a RouteNotFound,
// which every group with middleware has, as it does any other route.
type routeTable struct {
	real sync.Map // of routeID
}

type routeID struct {
	router       *echo.Router
	method, path string
}

func (t *routeTable) find(c echo.Context, params []middleware.RouteParam) middleware.Route {
	e, r := c.Echo(), c.Request()
	router, ok := e.Routers()[r.Host]
	if !ok {
		router = e.Router()
	}
	if c.Path() == "" { // there is no route or, under Pre, none yet
		c = e.AcquireContext()
		defer e.ReleaseContext(c)
		c.Reset(r, nil)
		router.Find(r.Method, echo.GetPath(r), c)
	}
	if c.Path() == "" || c.Get(echo.ContextKeyHeaderAllow) != nil || t.notFound(routeID{router, r.Method, c.Path()}) {
		return middleware.Route{NotFound: true}
	}
	values := c.ParamValues()
	for i, name := range c.ParamNames() {
		value := values[i]
		if r.URL.RawPath != "" { // only then has Echo routed by the encoded path
			if decoded, err := url.PathUnescape(value); err == nil {
				value = decoded
			}
		}
		params = append(params, middleware.RouteParam{Name: name, Value: value})
	}
	return middleware.Route{Pattern: c.Path(), Params: params}
}

func (t *routeTable) notFound(id routeID) bool {
	if _, ok := t.real.Load(id); ok {
		return false
	}
	notFound := false
	for _, route := range id.router.Routes() {
		if route.Path == id.path && route.Method == id.method && id.method != echo.RouteNotFound {
			t.real.Store(id, true)
			return false
		}
		notFound = notFound || route.Path == id.path && route.Method == echo.RouteNotFound
	}
	return notFound
}
