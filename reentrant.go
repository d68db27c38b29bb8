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
// across processes, to within 10 ms. Where the server has replicas, a grant counts once they confirm it.
//
// No single fault of Redis or the network makes two holders: not a restart, an eviction, a failover or a
// partition. But no lock can stop a holder that is paused past its lease and then acts on what it knew
// before. Where that matters, have the storage check [Hold.Fence]. docs/guarantees.md shows how, and
// lists every promise with its limits.
package reentrant

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"weak"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/internal/batch"
	"github.com/reentrant/reentrant/internal/errs"
	"github.com/reentrant/reentrant/internal/protocol"
	"github.com/reentrant/reentrant/internal/transport"
)

// closeWait bounds how long Close waits for the client's goroutines.
const closeWait = time.Second

var errNilFunc = errs.Invalid("fn is nil")

//go:embed lua/*.lua
var luaFiles embed.FS

// scripts has them without and with WithRedissonWakeups.
var scripts = map[bool]func() *protocol.Scripts{false: buildScripts(false), true: buildScripts(true)}

func buildScripts(wakeRedisson bool) func() *protocol.Scripts {
	return sync.OnceValue(func() *protocol.Scripts {
		folder, _ := fs.Sub(luaFiles, "lua") // fails only for a malformed path
		return protocol.NewScripts(folder, wakeRedisson)
	})
}

// A Client takes locks. It is safe for concurrent use, and a program needs only one: the more
// callers share it, the more of their requests share a round trip.
type Client struct {
	config          *config
	id              protocol.ClientID
	defaults        lockOptions
	usualParameters string // of a first request with the defaults

	group        *batch.Group
	transport    *transport.Transport
	table        table
	inbox        inbox
	logs, events batch.Batcher[func()]
}

// New returns a Client on a standalone, Sentinel or Cluster client. It does no I/O.
func New(rdb redis.UniversalClient, opts ...Option) (*Client, error) {
	c, err := newClient(rdb, opts)
	if err != nil {
		return nil, fmt.Errorf("reentrant: new client: %w", err)
	}
	openClients.Store(weak.Make(c), struct{}{})
	return c, nil
}

func newClient(rdb redis.UniversalClient, opts []Option) (*Client, error) {
	config, err := newConfig(opts)
	if err != nil {
		return nil, err
	}
	_, random := newRandom()
	c := &Client{config: config, id: protocol.NewClientID(random), group: batch.NewGroup()}
	c.defaults = lockOptions{Terms: protocol.Terms{Lease: config.lease}, maxWait: forever}.with(config.defaults)
	if c.defaults.err != nil {
		return nil, c.defaults.err
	}
	c.usualParameters = c.defaults.Parameters(1, protocol.AtTheEnd)
	c.table.init(c)
	c.inbox = inbox{client: c, rdb: rdb}
	c.logs, c.events = newReportQueue(c.group), newReportQueue(c.group)
	c.transport, err = transport.New(rdb, transport.Config{
		Prefix: config.prefix, Scripts: scripts[config.wakeRedisson](), Replicas: config.replicas, Recovery: config.recovery,
		Group: c.group, Replaced: c.inbox.resubscribe, Doubt: c.table.checkAll, Recovering: c.reportRecovery, Warn: c.warn,
	})
	return c, err
}

// Do runs fn while it holds the lock, and releases it when fn returns, panics or calls
// [runtime.Goexit]. fn's ctx carries the hold and ends if the lock is lost.
//
// The result is fn's error, joined with [ErrLost] if the lock was lost, even where fn returned nil,
// and with the error of a release that failed. So an error from Do does not mean that fn did nothing.
func (c *Client) Do(ctx context.Context, name string, fn func(context.Context) error, opts ...LockOption) error {
	var caller callSite
	// Finding the caller would add a tenth to a local re-entry, and Do cannot be left unreleased.
	if s := scopeOf(ctx); s == nil || s.level == nil || s.level.grant.name != name || !c.config.localReentry {
		caller = callerOfCaller()
	}
	return c.do(ctx, []string{name}, fn, opts, caller)
}

// DoAll runs fn while it holds all of the names, or does not run it at all. fn's ctx carries every
// hold, and ends if any is lost. The options apply to each name, and [MaxWait] to the whole call.
// The result is as for [Client.Do].
//
// It drops duplicates, re-enters the names that ctx holds, and waits for the rest in byte order, so
// callers that hold nothing else cannot deadlock. Names that are free are taken in one round trip.
func (c *Client) DoAll(ctx context.Context, names []string, fn func(context.Context) error, opts ...LockOption) error {
	sorted, err := sortNames(names)
	if err != nil {
		return err
	}
	return c.do(ctx, sorted, fn, opts, callerOfCaller())
}

// LockAll is [Client.DoAll] without fn. It returns the ctx that fn would get, and a func that releases
// all the names, as [Hold.Unlock] does each. On failure it returns ctx itself and a nil func.
func (c *Client) LockAll(ctx context.Context, names []string, opts ...LockOption) (_ context.Context, unlock func() error, _ error) {
	sorted, err := sortNames(names)
	if err != nil {
		return ctx, nil, err
	}
	holds, err := c.acquire(ctx, sorted, opts, byLock, callerOfCaller(), nil)
	if err != nil {
		return ctx, nil, err
	}
	var unlocked atomic.Bool
	return &holds[len(holds)-1].context, func() error {
		if unlocked.Swap(true) {
			return lockError("unlock", sorted[0], ErrNotHeld)
		}
		return releaseAll(holds, false, nil)
	}, nil
}

func sortNames(names []string) ([]string, error) {
	if len(names) == 0 || len(names) > maxNames {
		return nil, lockError("lock", "", errs.Invalid("a call takes 1 to %d names, got %d", maxNames, len(names)))
	}
	return slices.Compact(slices.Sorted(slices.Values(names))), nil
}

func (c *Client) do(ctx context.Context, names []string, fn func(context.Context) error, opts []LockOption, caller callSite) (err error) {
	if fn == nil {
		return lockError("lock", names[0], errNilFunc)
	}
	holds, err := c.acquire(ctx, names, opts, byDo, caller, make([]*Hold, 0, 1))
	if err != nil {
		return err
	}
	defer func() { err = releaseAll(holds, false, err) }()
	return fn(&holds[len(holds)-1].context)
}

// Lock waits for the lock until ctx ends or [MaxWait] passes, or re-enters the hold that ctx
// carries. If Redis cannot be reached at the start, that is the error; a waiter in line rides out an
// outage. On failure it returns ctx itself, and whatever it did in Redis is undone.
//
// The returned ctx carries the hold. It ends when the level is released or lost, or when ctx ends.
// The end of ctx does not release the lock: only [Hold.Unlock] does.
func (c *Client) Lock(ctx context.Context, name string, opts ...LockOption) (context.Context, *Hold, error) {
	return c.lock(ctx, name, opts, byLock, callerOfCaller())
}

// TryLock is Lock without the wait: it returns [ErrBusy] if the lock is held, or has a line.
func (c *Client) TryLock(ctx context.Context, name string, opts ...LockOption) (context.Context, *Hold, error) {
	return c.lock(ctx, name, opts, byTryLock, callerOfCaller())
}

func (c *Client) lock(ctx context.Context, name string, opts []LockOption, by entryPoint, caller callSite) (context.Context, *Hold, error) {
	holds, err := c.acquire(ctx, []string{name}, opts, by, caller, make([]*Hold, 0, 1))
	if err != nil {
		return ctx, nil, err
	}
	return &holds[0].context, holds[0], nil
}

// Unlock releases the level of name that ctx carries, as [Hold.Unlock] does. If ctx carries none but
// names an owner, it releases that owner's newest level: one that this client took if there is one,
// or else one from any process. It works after ctx has ended.
func (c *Client) Unlock(ctx context.Context, name string) error {
	s := scopeOf(ctx)
	if l := s.innermost(c, name); l != nil {
		return l.unlock()
	}
	owner, err := s.namedOwner()
	if err = errors.Join(checkName(name), err); err != nil {
		return lockError("unlock", name, err)
	}
	if owner == nil {
		return lockError("unlock", name, ErrNotHeld)
	}
	return c.unlockByOwner(ctx, name, string(*owner))
}

// Held returns the live hold on name that ctx carries. It does no I/O.
func (c *Client) Held(ctx context.Context, name string) (*Hold, bool) {
	l, err := scopeOf(ctx).liveLevel(c, name)
	if err != nil {
		return nil, false
	}
	return l.hold(), true
}

// Fence returns the fencing token of the live hold on name that ctx carries, or else [ErrLost],
// [ErrNotHeld] or [ErrClosed]. It does no I/O.
func (c *Client) Fence(ctx context.Context, name string) (int64, error) {
	l, err := scopeOf(ctx).liveLevel(c, name)
	if err != nil {
		return 0, lockError("fence", name, err)
	}
	return l.grant.state.Fence(), nil
}

// Close cancels the client's holds and waiters with [ErrClosed], stops renewal and ends the client's
// goroutines. It frees no lock under work that may still be running: a hold lasts until its Unlock
// or the end of its lease. Close returns within a second, may be called again or from inside fn, and
// leaves the Redis client open.
func (c *Client) Close() error {
	openClients.Delete(weak.Make(c))
	c.group.Stop()
	c.table.close()
	c.inbox.close()
	c.group.Wait(closeWait)
	return nil
}

func checkName(name string) error { return checkLength("name", name, maxNameBytes) }

func (c *Client) checkUsable(name string) error {
	if c.group.Stopped() {
		return ErrClosed
	}
	return checkName(name)
}
