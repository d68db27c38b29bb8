package interop

import (
	"context"
	"testing"
	"time"

	"github.com/reentrant/reentrant"
	"github.com/reentrant/reentrant/internal/redistest"
)

// requestLocks is the Java habit of locking by request id with a fixed expiry, as
// docs/moving-over.md shows it.
type requestLocks struct {
	locks  *reentrant.Client
	expiry time.Duration
}

func (r requestLocks) tryLock(ctx context.Context, key, requestID string) error {
	return r.blockLock(ctx, key, requestID, 0)
}

func (r requestLocks) blockLock(ctx context.Context, key, requestID string, wait time.Duration) error {
	_, _, err := r.locks.Lock(reentrant.WithOwner(ctx, reentrant.Owner(requestID)), key,
		reentrant.MaxWait(wait), reentrant.Lease(r.expiry), reentrant.MaxHold(r.expiry))
	return err
}

func (r requestLocks) unLock(ctx context.Context, key, requestID string) error {
	return r.locks.Unlock(reentrant.WithOwner(ctx, reentrant.Owner(requestID)), key)
}

func TestARequestIDOwnsItsLockInEveryProcess(t *testing.T) {
	ctx, rdb := t.Context(), redistest.Start(t).Client(t)
	here, there := requestLocks{newLocks(t, rdb), time.Hour}, requestLocks{newLocks(t, rdb), time.Hour}

	must(t, here.tryLock(ctx, "a", "request-1"))
	must(t, here.tryLock(ctx, "a", "request-1")) // SET NX would refuse this
	wantError(t, "another id's tryLock", here.tryLock(ctx, "a", "request-2"), reentrant.ErrBusy)
	wantError(t, "another id's unLock", there.unLock(ctx, "a", "request-2"), reentrant.ErrNotHeld)
	must(t, there.unLock(ctx, "a", "request-1"))
	wantError(t, "tryLock with one level left", there.tryLock(ctx, "a", "request-2"), reentrant.ErrBusy)
	must(t, there.unLock(ctx, "a", "request-1"))
	must(t, there.tryLock(ctx, "a", "request-2"))
}

func TestAFixedExpiryIsNotRenewed(t *testing.T) {
	ctx, r := t.Context(), requestLocks{newLocks(t, redistest.Start(t).Client(t)), 2 * time.Second}
	began := time.Now()
	must(t, r.tryLock(ctx, "b", "request-1"))
	must(t, r.blockLock(ctx, "b", "request-2", redistest.Patience))
	if waited := time.Since(began); waited < r.expiry-time.Millisecond { // Redis counts whole milliseconds
		t.Errorf("the lock lasted %v, want %v", waited, r.expiry)
	}
	wantError(t, "unLock after the expiry", r.unLock(ctx, "b", "request-1"), reentrant.ErrLost)
}
