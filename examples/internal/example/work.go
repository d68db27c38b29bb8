package example

import (
	"context"
	"time"
)

// Work stands for work that takes d, and that stops with ctx's cause as real work should.
func Work(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
