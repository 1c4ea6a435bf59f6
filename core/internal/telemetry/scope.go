package telemetry

import (
	"cmp"
	"runtime/debug"
	"sync"
)

// scope names tierlock to OpenTelemetry. It is the module's path.
const scope = "github.com/tierlock/tierlock"

// scopeVersion is the version of the module that this program was built with.
var scopeVersion = sync.OnceValue(func() string {
	build, _ := debug.ReadBuildInfo()
	return versionIn(build)
})

// versionIn follows the go command in calling a checkout "(devel)". build may be nil.
func versionIn(build *debug.BuildInfo) string {
	var version string
	if build != nil {
		for _, module := range append([]*debug.Module{&build.Main}, build.Deps...) {
			if module.Path == scope {
				version = cmp.Or(module.Replace, module).Version
			}
		}
	}
	return cmp.Or(version, "(devel)")
}
