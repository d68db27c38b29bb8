package redistest

import (
	"flag"
	"log/slog"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"
)

// Main runs a package's tests without the logs that faults cause, and fails if they leak a goroutine.
func Main(m *testing.M) {
	logging.Disable()
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m,
		// go-redis sleeps in these for up to a second after its client is closed.
		goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"),
		goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9.(*clusterStateHolder).LazyReload.func1"),
	)
}

// OverlapWaits raises the default of -parallel, which is the number of cores, for a package whose
// parallel tests mostly wait. Call it before Main. In such a package, a test that keeps a core busy
// must not be parallel, or it would starve the tests with short leases.
func OverlapWaits() {
	if err := flag.Set("test.parallel", strconv.Itoa(max(overlappingTests(), runtime.GOMAXPROCS(0)))); err != nil {
		panic(err)
	}
}

// overlappingTests is low enough for two cores to keep up with the servers that the tests start.
func overlappingTests() int {
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return 16
	}
	return 48
}
