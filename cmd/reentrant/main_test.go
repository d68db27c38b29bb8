package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/reentrant/reentrant/internal/redistest"
)

// TestMain makes the test binary the command when it is called by that name, so that the command
// runs under the race detector too.
func TestMain(m *testing.M) {
	switch filepath.Base(os.Args[0]) {
	case "reentrant":
		main()
	case calleeName:
		exit(callee(os.Args[1]))
	default:
		redistest.OverlapWaits()
		redistest.Main(m)
	}
}

func equal[T comparable](tb testing.TB, what string, got, want T) {
	tb.Helper()
	if got != want {
		tb.Fatalf("%s: got %#v, want %#v", what, got, want)
	}
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}
