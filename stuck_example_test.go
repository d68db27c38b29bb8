package reentrant_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/reentrant/reentrant"
)

// These are the cures that docs/stuck.md shows.

func TestTheCuresForAStuckLock(t *testing.T) {
	r := realRig(t)
	ctx, locks := r.ctx, r.client()
	var calls int
	save := func(ctx context.Context) error { calls++; return ctx.Err() }
	for want, cure := range []func() error{
		func() error {
			return locks.Do(ctx, "order:42", func(ctx context.Context) error { // this ctx hides the outer one
				return locks.Do(ctx, "order:42", save)
			})
		},
		func() error {
			return locks.DoAll(ctx, []string{"account:bob", "account:alice"}, save)
		},
		func() error {
			return locks.Do(ctx, "order:42", func(ctx context.Context) error {
				var group errgroup.Group
				group.Go(func() error { return locks.Do(ctx, "order:42", nothing) })
				if err := group.Wait(); err != nil { // at the level that made the group
					return err
				}
				return locks.Do(ctx, "order:42", save)
			})
		},
		func() error {
			lockCtx, hold, err := locks.Lock(ctx, "order:42")
			if err != nil {
				return err
			}
			defer func() { _ = hold.Unlock() }()
			return save(lockCtx)
		},
	} {
		r.ok(cure())
		equal(r, "saves", calls, want+1)
		equal(r, "holds", len(locks.Activity().Holds), 0)
	}
}

func TestUnlockDeferredInALoopWaitsUnlessEachTurnIsADo(t *testing.T) {
	r := realRig(t)
	locks, names := r.client(), []string{"a", "a"}
	deferred := func(ctx context.Context) error {
		for _, name := range names {
			_, hold, err := locks.Lock(ctx, name)
			if err != nil {
				return err
			}
			defer func() { _ = hold.Unlock() }() // runs when the function returns, not when the loop goes on
		}
		return nil
	}
	cured := func(ctx context.Context, save func(context.Context) error) error {
		for _, name := range names {
			if err := locks.Do(ctx, name, save); err != nil {
				return err
			}
		}
		return nil
	}
	ctx, cancel := context.WithCancel(r.ctx)
	result := inBackground(func() error { return deferred(ctx) })
	r.awaitWaits(locks, 1)
	cancel()
	r.is(receive(r, result), context.Canceled)
	r.ok(cured(r.ctx, nothing))
}

func TestADebugPageShowsTheActivity(t *testing.T) {
	r := realRig(t)
	rdb, mux := r.rdb, http.NewServeMux()
	locks, err := reentrant.New(rdb, reentrant.WithDefaults(
		reentrant.MaxHold(10*time.Minute),
		reentrant.MaxWait(time.Minute),
	))
	r.ok(err)
	mux.HandleFunc("GET /debug/locks", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		_, _ = fmt.Fprint(w, locks.Activity())
	})

	ctx, page := r.ctx, httptest.NewRecorder()
	export := func(ctx context.Context) error {
		mux.ServeHTTP(page, httptest.NewRequestWithContext(ctx, http.MethodGet, "/debug/locks", nil))
		return nil
	}
	err = locks.Do(ctx, "report", export, reentrant.Label("nightly export"))
	r.ok(errors.Join(err, locks.Close()))
	var state, name, label string
	_, _ = fmt.Sscanf(page.Body.String(), "STATE NAME LABEL AGE DEPTH CALLER\n%s %q %q", &state, &name, &label)
	equal(r, "the page's first row", state+" "+name+" "+label, "holds report nightly export")
}
