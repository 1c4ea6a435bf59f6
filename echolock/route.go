package echolock

import (
	"reflect"
	"sync"

	"github.com/labstack/echo/v4"

	"github.com/tierlock/tierlock/echolock/internal/shared"
	"github.com/tierlock/tierlock/middleware"
)

// These are read before the application can replace Echo's variables.
var stockNotFound, stockNotAllowed = shared.Code(echo.NotFoundHandler), shared.Code(echo.MethodNotAllowedHandler)

// isStock reports whether h is Echo's own handler for 404 or 405.
func isStock(h echo.HandlerFunc) bool {
	code := shared.Code(h)
	return code == stockNotFound || code == stockNotAllowed
}

// chainOf reads the lists that Echo v4 has no methods for. If they are not there,
// the chain is empty, and every request without a route is protected.
func chainOf(e *echo.Echo) shared.Chain {
	fields := reflect.ValueOf(e).Elem()
	pre, use := fields.FieldByName("premiddleware"), fields.FieldByName("middleware")
	if pre.Kind() != reflect.Slice || use.Kind() != reflect.Slice {
		return shared.Chain{}
	}
	return shared.Chain{Pre: shared.Codes(pre), Use: shared.Codes(use), Own: shared.Code(adapt(nil))}
}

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
	if c.Path() == "" || c.Get(echo.ContextKeyHeaderAllow) != nil {
		return chainOf(e).NotFound(isStock(c.Handler()))
	}
	values := c.ParamValues()
	for i, name := range c.ParamNames() {
		value := values[i]
		if r.URL.RawPath != "" { // only then has Echo routed by the encoded path
			value = shared.Unescape(value)
		}
		params = append(params, middleware.RouteParam{Name: name, Value: value})
	}
	if t.notFound(routeID{router, r.Method, c.Path()}) {
		route := chainOf(e).NotFound(false)
		route.Params = params
		return route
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
