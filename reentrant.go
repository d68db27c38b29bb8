// Package reentrant is a distributed lock on Redis that nests, renews itself, and tells its holder
// when it is gone.
//
// A successful acquisition returns a ctx that carries the hold. Three things follow from that ctx:
//
//   - Locking the same name with it, or with a ctx derived from it, re-enters instead of waiting. Any
//     other ctx is a stranger, even on the same goroutine, so pass on the ctx that you were given.
//   - Goroutines that share it re-enter one at a time. They take turns with each other, but not with
//     a parent that keeps running.
//   - It is cancelled with the cause [ErrLost] before Redis can give the lock to somebody else.
//
// A watchdog renews each hold until it is released. Waiters are served first come, first served,
// across processes. Where the server has replicas, a grant counts once they have confirmed it.
//
// No lock on Redis can stop a holder that is paused past its lease and then acts on what it knew
// before, or survive a server that loses its data. Where that matters, have the storage check
// [Hold.Fence]. docs/guarantees.md shows how, and lists every promise with its limits.
package reentrant

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/batch"
)

// closeWait bounds how long Close waits for the client's goroutines.
const closeWait = time.Second

var errNilFunc = errors.New("fn is nil")

// A Client takes locks. It is safe for concurrent use, and a program needs only one: the more
// callers share it, the more of their requests share a round trip.
type Client struct {
	config          *config
	defaults        lockOptions
	usualParameters string // for a first request with the defaults
	epoch           time.Time

	crew     *batch.Crew
	store    *store
	watchdog watchdog
	inbox    inbox
	named    namedGrants

	reports       batch.Lane[func()]
	renewalLogged time.Time
}

// New returns a Client on a standalone, Sentinel or Cluster client. It does no I/O.
func New(rdb redis.UniversalClient, opts ...Option) (*Client, error) {
	c, err := newClient(rdb, opts)
	if err != nil {
		return nil, fmt.Errorf("reentrant: new client: %w", err)
	}
	return c, nil
}

func newClient(rdb redis.UniversalClient, opts []Option) (*Client, error) {
	if v := reflect.ValueOf(rdb); rdb == nil || (v.Kind() == reflect.Pointer && v.IsNil()) {
		return nil, errors.New("the Redis client is nil")
	}
	config, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	c := &Client{config: config, epoch: time.Now(), crew: batch.NewCrew()}
	c.defaults = lockOptions{terms: terms{lease: config.lease}, maxWait: forever}
	c.usualParameters = c.defaults.acquireParameters(1, true)
	c.watchdog = watchdog{client: c}
	c.inbox = inbox{client: c, rdb: rdb, address: shortID("", newUUID()) + "."}
	c.reports = batch.Lane[func()]{Crew: c.crew, Workers: 1, Size: batchWeight, Handle: runReports}
	c.store, err = newStore(rdb, c)
	return c, err
}

// Do runs fn while it holds the lock, and releases it when fn returns, panics or calls
// [runtime.Goexit]. fn's ctx carries the hold and ends if the lock is lost.
//
// The result is fn's error, joined with [ErrLost] if the lock was lost, even where fn returned nil,
// and with the error of a release that failed. So an error from Do does not mean that fn did nothing.
func (c *Client) Do(ctx context.Context, name string, fn func(context.Context) error, opts ...LockOption) (err error) {
	if fn == nil {
		return lockError("lock", name, errNilFunc)
	}
	lockCtx, h, err := c.lock(ctx, name, opts, byDo)
	if err != nil {
		return err
	}
	defer func() { err = joinRelease(err, h.Unlock()) }()
	return fn(lockCtx)
}

// joinRelease leaves fn's error as it is if the release went well, or if fn made it itself.
func joinRelease(err, releaseErr error) error {
	if releaseErr == nil || errors.Is(releaseErr, ErrNotHeld) {
		return err
	}
	return errors.Join(err, releaseErr)
}

// Lock waits for the lock until ctx ends or [MaxWait] passes, or re-enters the hold that ctx
// carries. If Redis cannot be reached at the start, that is the error; a waiter in line rides out an
// outage. On failure it returns ctx itself, and whatever it did in Redis is undone.
//
// The returned ctx carries the hold. It ends when the level is released or lost, or when ctx ends.
// The end of ctx does not release the lock: only [Hold.Unlock] does.
func (c *Client) Lock(ctx context.Context, name string, opts ...LockOption) (context.Context, *Hold, error) {
	return c.lock(ctx, name, opts, byLock)
}

// TryLock is Lock without the wait: it returns [ErrBusy] if the lock is held, or has a line.
func (c *Client) TryLock(ctx context.Context, name string, opts ...LockOption) (context.Context, *Hold, error) {
	return c.lock(ctx, name, opts, byTryLock)
}

func (c *Client) lock(ctx context.Context, name string, opts []LockOption, by entryPoint) (context.Context, *Hold, error) {
	r, err := c.newRequest(ctx, opts, by)
	if err != nil {
		return ctx, nil, lockError("lock", name, err)
	}
	h, err := r.acquire(ctx, name)
	if err != nil {
		r.reportAcquisition(ctx, name, nil, err)
		return ctx, nil, lockError("lock", name, err)
	}
	delivered := false
	defer func() {
		if !delivered { // a hook panicked, so nobody would ever release it
			undo(h)
		}
	}()
	r.deliver(ctx, h)
	delivered = true
	return &h.context, h, nil
}

// Unlock releases the level of name that ctx carries, as [Hold.Unlock] does. If ctx carries none but
// names an owner, it releases that owner's newest level: one that this client took if there is one,
// or else one from any process. It works after ctx has ended.
func (c *Client) Unlock(ctx context.Context, name string) error {
	s := scopeOf(ctx)
	if h := s.innermost(c, name); h != nil {
		return h.Unlock()
	}
	owner, named, err := s.namedOwner()
	if err = errors.Join(checkName(name), err); err != nil {
		return lockError("unlock", name, err)
	}
	if !named {
		return lockError("unlock", name, ErrNotHeld)
	}
	return c.unlockByOwner(ctx, name, owner)
}

// Held returns the live hold on name that ctx carries. It does no I/O.
func (c *Client) Held(ctx context.Context, name string) (*Hold, bool) {
	h, err := scopeOf(ctx).standing(c, name)
	if err != nil {
		return nil, false
	}
	return h, true
}

// Fence returns the fencing token of the live hold on name that ctx carries, or else [ErrLost],
// [ErrNotHeld] or [ErrClosed]. It does no I/O.
func (c *Client) Fence(ctx context.Context, name string) (int64, error) {
	h, err := scopeOf(ctx).standing(c, name)
	if err != nil {
		return 0, lockError("fence", name, err)
	}
	return h.Fence(), nil
}

// Close cancels the client's holds and waiters with [ErrClosed], stops renewal and ends the client's
// goroutines. It frees no lock under work that may still be running: a hold lasts until its Unlock
// or the end of its lease. Close returns within a second, may be called again or from inside fn, and
// leaves the Redis client open.
func (c *Client) Close() error {
	c.crew.Stop()
	for _, g := range c.watchdog.stop() {
		if renewal := g.close(); renewal != nil {
			c.store.start(renewal)
		}
	}
	c.inbox.close()
	c.crew.Wait(closeWait)
	return nil
}

func checkName(name string) error { return checkLength("name", name, maxNameBytes) }

func (c *Client) checkUsable(name string) error {
	if c.crew.Stopped() {
		return ErrClosed
	}
	return checkName(name)
}

func (c *Client) key(name string) string { return escapeKey(c.config.prefix + name) }

// onTick rounds t down to a multiple of tick, so that work due at about the same time is done together.
func (c *Client) onTick(t time.Time, tick time.Duration) time.Time {
	return c.epoch.Add(t.Sub(c.epoch).Truncate(tick))
}
