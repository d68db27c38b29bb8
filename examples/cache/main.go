// Cache lets readers in together, and has one of them rebuild the cache while the others stay out.
package main

import (
	"context"
	"log"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/examples/internal/example"
)

const pages = 3

// A catalog stands for a shared cache that is filled page by page, so that a reader without the
// lock could find it half built.
type catalog struct {
	locks  *reentrant.Client
	log    *log.Logger
	cached atomic.Int32 // how many pages
}

// read returns how many pages it found.
func (c *catalog) read(ctx context.Context) (found int32, err error) {
	look := func(ctx context.Context) error {
		found = c.cached.Load()
		return ctx.Err()
	}
	if err := c.locks.Do(ctx, "catalog", look, reentrant.Shared()); err != nil || found == pages {
		return found, err
	}

	// A reader cannot become the writer (ErrUpgrade), so it has left, and must now look again.
	err = c.locks.Do(ctx, "catalog", func(ctx context.Context) error {
		if c.cached.Load() < pages {
			if err := c.rebuild(ctx); err != nil {
				return err
			}
		}
		return look(ctx)
	})
	return found, err
}

func (c *catalog) rebuild(ctx context.Context) error {
	c.log.Print("rebuilding the catalog")
	for page := range int32(pages) {
		if err := example.Work(ctx, 50*time.Millisecond); err != nil {
			return err
		}
		c.cached.Store(page + 1)
	}
	return nil
}

func main() { example.Main(run) }

func run(ctx context.Context, env example.Env) error {
	c := &catalog{locks: env.Locks, log: env.Out}
	env.Out.Print("4 readers come to an empty cache")
	var readers errgroup.Group
	for range 4 {
		readers.Go(func() error {
			found, err := c.read(ctx)
			if err == nil {
				env.Out.Printf("a reader finds %d of %d pages", found, pages)
			}
			return err
		})
	}
	return readers.Wait()
}
