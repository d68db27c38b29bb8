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
	args := strings.Fields("-contenders all -workloads hot,lone -networks loopback -rounds 1 -length 50ms -warmup 0 -chart")
	var out strings.Builder
	check(t, run(t.Context(), append(args, chart), &out, io.Discard))
	drawn, err := os.ReadFile(chart) //nolint:gosec // our own file
	check(t, err)

	for _, c := range append(everyContender, twoPings, bareHandOff) {
		if !strings.Contains(out.String(), "\n| "+c.name+" ") {
			t.Errorf("no row for %s in:\n%s", c, &out)
		}
		if !strings.Contains(string(drawn), ">"+c.name+"<") {
			t.Errorf("no bar for %s", c)
		}
	}
	if !strings.Contains(out.String(), overPings.title) {
		t.Errorf("no targets in:\n%s", &out)
	}
}

func TestBadArgumentsFailBeforeTheRun(t *testing.T) {
	for args, want := range map[string]string{"-rounds 0": "-rounds", "-chart chart.gif": "-chart", "hot": `"hot"`} {
		err := run(t.Context(), append(strings.Fields("-length 1ms -warmup 0 -workloads lone"), strings.Fields(args)...), io.Discard, io.Discard)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want an error about %s", args, err, want)
		}
	}
}
