package docs

import (
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const root = "github.com/tierlock/tierlock/"

// A snippet may use these packages without importing them.
var (
	common = map[string]string{
		"context": "context", "errors": "errors", "http": "net/http", "sql": "database/sql", "testing": "testing", "time": "time",
		"core": root + "core", "batch": root + "core/batch", "redislease": root + "core/redislease", "backendtest": root + "core/backendtest",
		"middleware": root + "middleware", "ginlock": root + "ginlock", "httplock": root + "httplock",
		"redis": "github.com/redis/go-redis/v9", "gin": "github.com/gin-gonic/gin",
	}
	inRootModule = map[string]string{
		"gzip": "github.com/gin-contrib/gzip", "chi": "github.com/go-chi/chi/v5", "echomw": "github.com/labstack/echo/v5/middleware",
		"adaptertest": root + "middleware/adaptertest", "echolock": root + "echolock/v5", "echo": "github.com/labstack/echo/v5",
	}
	inBenchModule = map[string]string{
		"etcdlease": root + "core/etcdlease", "zklease": root + "core/zklease", "sqllease": root + "core/sqllease",
		"clientv3": "go.etcd.io/etcd/client/v3", "redsync": "github.com/go-redsync/redsync/v4",
		"goredis": "github.com/go-redsync/redsync/v4/redis/goredis/v9",
	}
)

// It may use these names without declaring them.
const givens = `
type userKey struct{}
var (
	ctx             context.Context
	err, errFenced  error
	locker          *core.Locker
	rdb             *redis.Client
	db              *sql.DB
	router          *gin.Engine
	mux             *http.ServeMux
	server          *http.Server
	id              string
	payload         []byte
	restock, render func(context.Context) error
	charge          func(context.Context, []byte) ([]byte, error)
	move            func(context.Context, int64, int64) error
)
`

func handlersFor(snippet string) string {
	switch {
	case strings.Contains(snippet, "ginlock."):
		return "var auth, buy, report, export, transfer, createOrder gin.HandlerFunc\n"
	case strings.Contains(snippet, "echolock."), strings.Contains(snippet, "echo."):
		return "var (e *echo.Echo; auth echo.MiddlewareFunc)\n"
	}
	return "var (auth func(http.Handler) http.Handler; buy http.Handler)\n"
}

var ownImports = regexp.MustCompile(`(?s)\Aimport (\(.*?\n\)|[^\n]*)\n`)

// A compiler checks snippets against the packages of one module.
type compiler struct {
	packages map[string]string
	importer types.Importer
}

func newCompiler(t *testing.T, module string, more map[string]string) compiler {
	c := compiler{packages: maps.Clone(common)}
	maps.Copy(c.packages, more)
	list := exec.Command("go", append([]string{"list", "-export", "-f", "{{.ImportPath}}={{.Export}}"}, slices.Collect(maps.Values(c.packages))...)...)
	var stderr strings.Builder
	list.Dir, list.Stderr = module, &stderr
	output, err := list.Output()
	if err != nil && module != ".." && os.Getenv("TIERLOCK_REQUIRE_SERVERS") != "1" {
		t.Skipf("the dependencies of %s are not at hand: %v\n%s", module, err, &stderr)
	} else if err != nil {
		t.Fatalf("%v\n%s", err, &stderr)
	}
	c.importer = importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) {
		_, rest, _ := strings.Cut("\n"+string(output), "\n"+path+"=")
		file, _, _ := strings.Cut(rest, "\n")
		return os.Open(file)
	})
	return c
}

// check returns a snippet's errors, apart from names that it leaves unused.
func (c compiler) check(snippet string) (problems error) {
	imports := ownImports.FindString(snippet)
	body := snippet[len(imports):]
	for name, path := range c.packages {
		if !strings.Contains(imports, `"`+path+`"`) {
			imports += fmt.Sprintf("import %s %q\n", name, path)
		}
	}
	if !strings.HasPrefix(body, "func ") {
		body = "func _() error {\n" + body + "\npanic(0)\n}"
	}
	fset := token.NewFileSet()
	file, err := parser.ParseFile(fset, "", "package snippet\n"+imports+givens+handlersFor(snippet)+body, 0)
	if err != nil {
		return err
	}
	config := types.Config{Importer: c.importer, Error: func(err error) {
		if !strings.Contains(err.Error(), "and not used") {
			problems = errors.Join(problems, err)
		}
	}}
	_, _ = config.Check("snippet", fset, []*ast.File{file}, nil) // Error has them all
	return problems
}

func TestSnippetsCompile(t *testing.T) {
	needsBench := regexp.MustCompile(`\b(` + strings.Join(slices.Collect(maps.Keys(inBenchModule)), "|") + `)\.`)
	for module, more := range map[string]map[string]string{"..": inRootModule, "../examples/bench": inBenchModule} {
		t.Run(filepath.Base(module), func(t *testing.T) {
			c, checked := newCompiler(t, module, more), 0
			for page, text := range files(t, ".md") {
				for _, m := range fence.FindAllStringSubmatch(text, -1) {
					if m[1] != "go" || needsBench.MatchString(m[2]) == (module == "..") {
						continue
					}
					checked++
					if err := c.check(m[2]); err != nil {
						t.Errorf("%s:\n%s\n%v", page, m[2], err)
					}
				}
			}
			if checked == 0 || c.check(`locker.Do(ctx, 42, restock)`) == nil {
				t.Errorf("%d snippets were checked, or a wrong one passed", checked)
			}
		})
	}
}
