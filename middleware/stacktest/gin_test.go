package stacktest

import (
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/gin-contrib/cors"
	"github.com/gin-contrib/gzip"
	"github.com/gin-gonic/gin"
	"go.opentelemetry.io/contrib/instrumentation/github.com/gin-gonic/gin/otelgin"

	"github.com/tierlock/tierlock/ginlock"
)

// colonPattern is the route as Gin and Echo spell it.
const colonPattern = "/products/:id/buy"

var ginFramework = framework[gin.HandlerFunc, gin.HandlerFunc]{
	name:     "gin",
	adapter:  adapter[gin.HandlerFunc]{ginlock.Lock, ginlock.Idempotent},
	route:    ginRoute,
	wrap:     gin.WrapF,
	before:   ginBefore,
	handlers: ginHandlers,

	stock: []stock[gin.HandlerFunc]{
		{name: "otel", middleware: otelgin.Middleware("shop", otelgin.WithTracerProvider(tracer))},
		{name: "recovery", middleware: gin.RecoveryWithWriter(nil)},
		{name: "cors", middleware: cors.New(cors.Config{AllowOrigins: []string{origin}})},
		{name: "gzip", middleware: gzip.Gzip(gzip.BestSpeed)},
		{name: "error logger", middleware: gin.ErrorLogger()},
		{name: "error renderer", middleware: ginErrorRenderer},
		{name: "body limit", middleware: ginBodyLimit, traits: limitsBody},
		{name: "deadline", middleware: ginDeadline, traits: hasDeadline},
	},

	layouts: []layout[gin.HandlerFunc, gin.HandlerFunc]{
		{name: "timeout outside", traits: hasDeadline | cutsOff | garbles103 | thorough, route: func(_ *site, ours []gin.HandlerFunc, h gin.HandlerFunc) http.Handler {
			return ginTimeoutRoute(ginTimeout, ours, h)
		}},
		{name: "on a group", path: mountedPath, resource: mountedResource, route: func(_ *site, ours []gin.HandlerFunc, h gin.HandlerFunc) http.Handler {
			e := gin.New()
			e.Group("/api", ours...).POST(colonPattern, h)
			return e
		}},
		{name: "mounted on a mux", path: mountedPath, route: func(_ *site, ours []gin.HandlerFunc, h gin.HandlerFunc) http.Handler {
			return mounted(ginRoute(ours, h))
		}},
		{name: "rewrite outside", path: oldPath, route: func(_ *site, ours []gin.HandlerFunc, h gin.HandlerFunc) http.Handler {
			e := gin.New()
			e.POST("/old/:id/buy", ginRewrite(e))
			e.POST(colonPattern, append(ours, h)...)
			return e
		}},
		{name: "rewrite inside", path: oldPath, traits: hidesAnswers, route: func(_ *site, ours []gin.HandlerFunc, h gin.HandlerFunc) http.Handler {
			e := gin.New()
			e.Use(ours...)
			e.POST("/old/:id/buy", ginRewrite(e))
			e.POST(colonPattern, h)
			return e
		}},
		{name: "proxy", route: func(s *site, ours []gin.HandlerFunc, h gin.HandlerFunc) http.Handler {
			return ginRoute(ours, gin.WrapH(s.proxyTo(ginRoute(nil, h))))
		}},
		{name: "proxy as NoRoute", traits: hidesRoute, route: func(s *site, ours []gin.HandlerFunc, h gin.HandlerFunc) http.Handler {
			e := gin.New()
			e.NoRoute(append(ours, gin.WrapH(s.proxyTo(ginRoute(nil, h))))...)
			return e
		}},
	},
}

// httplockAroundGin treats the whole engine as one http.Handler.
var httplockAroundGin = framework[httpMiddleware, gin.HandlerFunc]{
	name:     "httplock around gin",
	adapter:  httpAdapter,
	route:    func(chain []httpMiddleware, h gin.HandlerFunc) http.Handler { return chained(chain, ginRoute(nil, h)) },
	wrap:     gin.WrapF,
	before:   ginBefore,
	handlers: ginHandlers,
	traits:   hidesRoute,
}

var ginHandlers = []handler[gin.HandlerFunc]{
	{conduct{name: "c.JSON"}, func(c *gin.Context) { c.JSON(http.StatusCreated, gin.H{"product": c.Param("id")}) }},
	{conduct{name: "c.Status twice"}, func(c *gin.Context) {
		c.Status(http.StatusAccepted)
		c.Status(http.StatusCreated)
	}},
	{conduct{name: "c.Redirect"}, func(c *gin.Context) { c.Redirect(http.StatusSeeOther, "/orders/7") }},
	{conduct{name: "c.AbortWithStatus"}, func(c *gin.Context) { c.AbortWithStatus(http.StatusForbidden) }},
	{conduct{name: "c.AbortWithError", retry: replay | gone}, func(c *gin.Context) {
		_ = c.AbortWithError(http.StatusPaymentRequired, errDeclined)
	}},
	{conduct{name: "c.Error alone", retry: replay | gone}, func(c *gin.Context) { _ = c.Error(errDeclined) }},
	{conduct{name: "c.Error and a body", retry: replay | gone}, func(c *gin.Context) {
		_ = c.Error(errDeclined)
		c.String(http.StatusPaymentRequired, "declined")
	}},
	{conduct{name: "c.Bind fails", payload: payload{body: "{"}, retry: replay | gone}, func(c *gin.Context) {
		_ = c.Bind(new(order))
	}},
	{conduct{name: "c.ShouldBind a form", payload: formPayload}, func(c *gin.Context) {
		var o order
		err := c.ShouldBind(&o)
		c.String(http.StatusOK, "%v %v", o, err)
	}},
	{conduct{name: "c.Stream", retry: replay | gone, avoids: cutsOff}, func(c *gin.Context) {
		events := 0
		c.Stream(func(io.Writer) bool {
			events++
			c.SSEvent("step", events)
			return events < 3
		})
	}},
	{conduct{name: "c.Error with its context's error", needs: hasDeadline, retry: replay | gone}, func(c *gin.Context) {
		_ = c.Error(outlast(c.Request.Context()))
	}},
}

func ginRoute(chain []gin.HandlerFunc, h gin.HandlerFunc) http.Handler {
	e := gin.New()
	e.Use(chain...)
	e.POST(colonPattern, h)
	return e
}

func ginBefore(f func(), h gin.HandlerFunc) gin.HandlerFunc {
	return func(c *gin.Context) {
		f()
		h(c)
	}
}

// Gin has none of the following, so they are written as its users write them.

func ginErrorRenderer(c *gin.Context) {
	c.Next()
	if err := c.Errors.Last(); err != nil && !c.Writer.Written() {
		c.JSON(http.StatusInternalServerError, gin.H{"error": err.Error()})
	}
}

func ginBodyLimit(c *gin.Context) {
	c.Request.Body = http.MaxBytesReader(c.Writer, c.Request.Body, bodyLimit)
}

func ginDeadline(c *gin.Context) {
	ctx, cancel := context.WithTimeout(c.Request.Context(), timeLimit)
	defer cancel()
	c.Request = c.Request.WithContext(ctx)
	c.Next()
	if ctx.Err() != nil && !c.Writer.Written() {
		c.AbortWithStatus(http.StatusGatewayTimeout)
	}
}

func ginRewrite(e *gin.Engine) gin.HandlerFunc {
	return func(c *gin.Context) {
		c.Request.URL.Path = strings.Replace(c.Request.URL.Path, "/old/", "/products/", 1)
		e.HandleContext(c)
		c.Abort()
	}
}
