package main

import (
	"errors"
	"testing"

	"github.com/reentrant/reentrant/internal/redistest"
)

func TestCounterFindsALostUpdate(t *testing.T) {
	ctx, server := t.Context(), redistest.Start(t)
	for overwritten, want := range map[bool]error{false: nil, true: errLostUpdates} {
		c, err := newCounter(ctx, []string{server.Addr})
		check(t, err)
		check(t, errors.Join(c.increment(ctx), c.increment(ctx)))
		if overwritten {
			check(t, server.Client(t).Set(ctx, c.key, 1, 0).Err())
		}
		if err := c.close(ctx); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
	}
}
