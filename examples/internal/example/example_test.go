package example_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/reentrant/reentrant/examples/internal/example"
	"github.com/reentrant/reentrant/internal/redistest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func TestRedisURLIsUsedAndItsPasswordNeverShown(t *testing.T) {
	addr := redistest.Start(t, "requirepass secret-right").Addr
	for url, want := range map[string]string{
		"redis://:secret-right@" + addr: "Using Redis at " + addr + ".\n<nil>",
		"redis://:secret-wrong@" + addr: "WRONGPASS",
		"redis://:secret/%zz@" + addr:   "REDIS_URL must look like",
	} {
		t.Setenv("REDIS_URL", url)
		var out strings.Builder
		err := example.Run(t.Context(), &out, func(ctx context.Context, env example.Env) error {
			return env.Locks.Do(ctx, "a", func(context.Context) error { return nil })
		})
		if shown := out.String() + fmt.Sprint(err); !strings.Contains(shown, want) || strings.Contains(shown, "secret") {
			t.Errorf("got %q, want %q and no password", shown, want)
		}
	}
}
