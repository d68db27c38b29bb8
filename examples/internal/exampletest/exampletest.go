// Package exampletest checks what the examples print.
package exampletest

import (
	"context"
	"strings"
	"testing"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/examples/internal/example"
	"github.com/reentrant/reentrant/internal/redistest"
)

// Prints runs program on the embedded server and on a real one, and checks that it prints want
// after the line that names the server. Space around either is ignored.
func Prints(t *testing.T, program example.Program, want string) {
	check := func(t *testing.T, url string) {
		t.Setenv("REDIS_URL", url)
		ctx, cancel := context.WithTimeout(t.Context(), redistest.Patience)
		defer cancel()
		var out strings.Builder
		err := example.Run(ctx, &out, program)
		if _, got, _ := strings.Cut(out.String(), "\n"); err != nil || strings.TrimSpace(got) != strings.TrimSpace(want) {
			t.Errorf("ended with %v after printing:\n%s\nwant:\n%s", err, got, want)
		}
	}
	t.Run("embedded", func(t *testing.T) { check(t, "") })
	t.Run("real", func(t *testing.T) { check(t, "redis://"+redistest.Start(t).Addr) })
}

// Queue starts call and returns once it is in line for name. The channel delivers its result.
func Queue(t *testing.T, locks *reentrant.Client, name string, call func() error) <-chan error {
	t.Helper()
	result := make(chan error, 1)
	go func() { result <- call() }()
	redistest.Eventually(t, "the call is in line for "+name, func() bool {
		if len(result) > 0 {
			t.Fatalf("the call did not wait for %s, and returned %v", name, <-result)
		}
		state, _ := locks.Inspect(t.Context(), name)
		return len(state.Waiters) > 0
	})
	return result
}
