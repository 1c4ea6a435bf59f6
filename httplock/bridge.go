package httplock

import (
	"errors"
	"net/http"
	"reflect"
	"runtime"
	"strings"
)

// A bridge is another framework's way to use net/http middleware. It is told by
// the name of its function, so that this package imports no such framework.
type bridge int

const (
	noBridge    bridge = iota
	echoBridge         // keeps the handler's error, and renders it after the middleware has returned
	fiberBridge        // runs the handler after the middleware has returned
)

var errFiber = errors.New("adaptor.HTTPMiddleware of Fiber runs the handler after the middleware has returned; " +
	"wrap the handler itself, and give the result to adaptor.HTTPHandler")

func bridgeOf(next http.Handler) bridge {
	if inner, ok := next.(*handler); ok {
		return inner.bridge
	}
	f := funcOf(next)
	if f == nil {
		return noBridge
	}
	// Inlining puts the caller's package in the name, but leaves the file.
	switch file, _ := f.FileLine(f.Entry()); {
	case strings.Contains(file, "labstack/echo") && strings.Contains(f.Name(), "WrapMiddleware"):
		return echoBridge
	case strings.Contains(file, "gofiber/") && strings.Contains(f.Name(), "HTTPMiddleware"):
		return fiberBridge
	}
	return noBridge
}

// sendIfBegun keeps a response that a panic left unfinished from being dropped.
// Echo takes it for sent, so nobody would answer in its place.
func sendIfBegun(w http.ResponseWriter) {
	if buffer, ok := w.(interface{ SendBuffered() }); ok {
		buffer.SendBuffered()
	}
}

// underEcho reports whether h may be serving the client w for Echo's WrapMiddleware.
func (h *handler) underEcho(w http.ResponseWriter) bool {
	if h.bridge == echoBridge {
		return true
	}
	// Other middleware may stand between this one and the bridge.
	for reflect.TypeOf(w).String() != "*echo.Response" {
		wrapper, ok := w.(interface{ Unwrap() http.ResponseWriter })
		if !ok {
			return false
		}
		w = wrapper.Unwrap()
	}
	return true
}

// funcOf returns nil unless v is a function, such as an [http.HandlerFunc].
func funcOf(v any) *runtime.Func {
	if f := reflect.ValueOf(v); f.Kind() == reflect.Func {
		return runtime.FuncForPC(f.Pointer())
	}
	return nil
}

func funcName(v any) string { return funcOf(v).Name() } // a nil Func has the name ""
