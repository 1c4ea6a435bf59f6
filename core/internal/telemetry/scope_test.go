package telemetry

import (
	"runtime/debug"
	"testing"
)

func TestTheVersionIsThatOfTheModuleInUse(t *testing.T) {
	shop, nested := debug.Module{Path: "shop", Version: "v9.0.0"}, &debug.Module{Path: scope + "/core/sqllease", Version: "v8.0.0"}
	for want, build := range map[string]*debug.BuildInfo{
		"v1.2.3":  {Main: shop, Deps: []*debug.Module{{Path: scope, Version: "v1.2.3"}, nested}},
		"v1.2.4":  {Main: shop, Deps: []*debug.Module{{Path: scope, Version: "v1.2.3", Replace: &debug.Module{Path: "fork", Version: "v1.2.4"}}}},
		"v1.2.5":  {Main: debug.Module{Path: scope, Version: "v1.2.5"}},
		"(devel)": nil,
	} {
		if got := versionIn(build); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
