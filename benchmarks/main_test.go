package main

import (
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/reentrant/reentrant/internal/redistest"
)

func TestMain(m *testing.M) {
	serveRelayIfChild()
	redistest.Main(m)
}

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func requireRelay(tb testing.TB) {
	tb.Helper()
	if runtime.GOOS != "linux" {
		tb.Skip("the relay needs Linux")
	}
}

func TestOneRoundReportsAndDrawsEveryContender(t *testing.T) {
	redistest.Require(t)
	chart := filepath.Join(t.TempDir(), "chart.svg")
	args := strings.Fields("-contenders all -workloads hot-32x1,get-set,lone -networks loopback -rounds 1 -length 50ms -warmup 0 -chart")
	var out strings.Builder
	check(t, run(t.Context(), append(args, chart), &out, io.Discard))
	drawn, err := os.ReadFile(chart) //nolint:gosec // our own file
	check(t, err)

	for _, c := range append(everyGoContender, twoPings, bareHandOff) {
		if !strings.Contains(out.String(), "\n| "+c.name+" ") {
			t.Errorf("no row for %s in:\n%s", c, &out)
		}
		if !strings.Contains(string(drawn), ">"+c.library()+"<") {
			t.Errorf("no bar for %s", c)
		}
	}
	contains(t, out.String(), "## Summary")
}

func contains(t *testing.T, report string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(report, want) {
			t.Errorf("no %q in:\n%s", want, report)
		}
	}
}

// briefly returns the report of one short round on loopback.
func briefly(t *testing.T, workloads string) string {
	t.Helper()
	redistest.Require(t)
	var out strings.Builder
	check(t, run(t.Context(), strings.Fields("-networks loopback -rounds 1 -length 100ms -warmup 0 -jit 100ms -workloads "+workloads), &out, io.Discard))
	return out.String()
}

func TestASmallClientIsReportedBesideBothNeighbours(t *testing.T) {
	contains(t, briefly(t, "beside-64,beside-1"), "costs one with few", "| A client of 1 beside a client of 64, loopback | reentrant ")
}

func TestRedissonRunsTheNestedChains(t *testing.T) {
	if !hasJava() && os.Getenv("CI") != "true" {
		t.Skip("needs java and mvn")
	}
	contains(t, briefly(t, "nested"), "\n| Redisson ", overFlat.title)
}

func TestRedissonIsSkippedWithoutJava(t *testing.T) {
	redistest.Require(t)
	server, err := redistest.Binary()
	check(t, err)
	t.Setenv("REDIS_SERVER", server)
	t.Setenv("PATH", t.TempDir())
	contains(t, briefly(t, "nested"), "Redisson was skipped", overFlat.title)
}

func TestBadArgumentsFailBeforeTheRun(t *testing.T) {
	for args, want := range map[string]string{"-rounds 0": "-rounds", "-chart chart.gif": "-chart", "hot": `"hot"`} {
		err := run(t.Context(), append(strings.Fields("-length 1ms -warmup 0 -workloads lone"), strings.Fields(args)...), io.Discard, io.Discard)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error about %s", args, err, want)
		}
	}
}
