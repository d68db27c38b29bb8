package reentrant

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/reentrant/reentrant/internal/batch"
	"github.com/reentrant/reentrant/internal/clock"
)

// Hooks observe a client. Any of them may be nil, and all may be called concurrently. They should be
// quick, but none can delay a renewal or the cancellation of a lost hold's ctx.
type Hooks struct {
	// Waiting is called on the caller's goroutine when a call begins to wait, in line or for a turn. It
	// is called at most once for a call, and an AcquireEvent with Waited set follows.
	Waiting func(context.Context, WaitEvent)
	// Acquired is called on the caller's goroutine when an acquisition ends, well or badly, with the
	// caller's ctx.
	Acquired func(context.Context, AcquireEvent)
	// Ended is called once for each successful acquisition, when its level is released or lost or
	// the client is closed. Its ctx has the values of the level's, and is already cancelled.
	Ended func(context.Context, EndEvent)
	// Renewed is called after each renewal, whether it worked or not.
	Renewed func(RenewEvent)
	// Recovering is called when the client learns that a server has begun a recovery.
	Recovering func(RecoveryEvent)
}

// A WaitEvent describes the beginning of a wait.
type WaitEvent struct {
	Name  string
	Label string
}

// A RecoveryEvent describes a recovery. See [WithRecovery].
type RecoveryEvent struct {
	Left time.Duration // until the server grants locks again
}

// An AcquireEvent describes one attempt to take one name.
type AcquireEvent struct {
	Name      string
	Began     time.Time
	Took      time.Duration
	Contended bool  // somebody else had the lock, or the turn within a hold
	Waited    bool  // it ends the wait that Waiting announced
	Count     int   // the hold count that was made; 0 on failure
	Fence     int64 // 0 on failure
	Err       error
}

// An EndEvent describes the end of one level.
type EndEvent struct {
	Name  string
	Began time.Time // when the level was acquired
	Took  time.Duration
	Count int
	Fence int64
	Err   error // nil after a release; else ErrLost, ErrClosed or why the release failed
}

// A RenewEvent describes one renewal of one lock.
type RenewEvent struct {
	Name string
	Err  error
}

// reportWait tells hooks of the call's first wait. A hook that panics must not leave a place or a turn
// behind, so its panic is kept until the acquisition has ended.
func (a *acquisition) reportWait(name string) {
	if len(a.client.config.hooks) == 0 || a.waitReported {
		return
	}
	a.waitReported = true
	for _, hooks := range a.client.config.hooks {
		if hooks.Waiting != nil {
			a.callWaiting(hooks.Waiting, name)
		}
	}
}

func (a *acquisition) callWaiting(hook func(context.Context, WaitEvent), name string) {
	defer func() {
		if p := recover(); p != nil {
			a.hookPanic = p
		}
	}()
	hook(a.ctx, WaitEvent{Name: name, Label: a.Label})
}

// report tells hooks of an acquisition of name that made l or failed with err.
func (a *acquisition) report(ctx context.Context, name string, l *level, err error) {
	c := a.client
	if len(c.config.hooks) == 0 {
		return
	}
	now := clock.Now()
	event := AcquireEvent{Name: name, Began: a.began.Time(), Took: now.Sub(a.began), Err: err}
	if event.Contended = a.waitedFor == name || errors.Is(err, ErrBusy); l != nil {
		event.Count, event.Fence, event.Contended = l.count(), l.grant.state.Fence(), l.contended
	}
	if event.Waited = a.waitReported && (l == nil || name == a.waitedFor); event.Waited {
		if a.waitReported = false; a.hookPanic != nil {
			defer panic(a.hookPanic) // once the other hooks have heard that the wait is over
		}
	}
	for _, hooks := range c.config.hooks {
		if hooks.Acquired != nil {
			hooks.Acquired(ctx, event)
		}
	}
	if l == nil {
		return
	}
	l.grant.mu.Lock()
	defer l.grant.mu.Unlock()
	if l.announced = now; l.state.Cause() != nil {
		c.reportEndLater(l, l.state.Cause())
	}
}

func (c *Client) reportEnd(l *level, at clock.Instant, err error) {
	g := l.grant
	event := EndEvent{Name: g.name, Began: l.announced.Time(), Took: at.Sub(l.announced), Count: l.count(), Fence: g.state.Fence(), Err: err}
	for _, hooks := range c.config.hooks {
		if hooks.Ended != nil {
			hooks.Ended(&l.hold().context, event)
		}
	}
}

// The reports below are made under a mutex, so they reach users' code by way of a queue. Logs and
// hooks each have their own, so that a hook that blocks cannot silence the log of a loss.

func newReportQueue(group *batch.Group) batch.Batcher[func()] {
	return batch.Batcher[func()]{Group: group, Workers: 1, Size: 256, Handle: func(_ *batch.Worker, reports []func()) {
		for _, report := range reports {
			report()
		}
	}}
}

func (c *Client) warn(message string, attributes ...any) {
	c.logs.Add(func() { cmp.Or(c.config.logger, slog.Default()).Warn(message, attributes...) })
}

func (c *Client) reportEndLater(l *level, err error) {
	at := clock.Now()
	c.events.Add(func() { c.reportEnd(l, at, err) })
}

func (c *Client) reportRenewalLater(name string, err error) {
	for _, hooks := range c.config.hooks {
		if renewed := hooks.Renewed; renewed != nil {
			c.events.Add(func() { renewed(RenewEvent{Name: name, Err: err}) })
		}
	}
}

func (c *Client) reportRecovery(left time.Duration) {
	c.warn("reentrant: Redis may have forgotten locks, so it grants none until their holders have put them back",
		"left", left.Round(time.Millisecond))
	for _, hooks := range c.config.hooks {
		if recovering := hooks.Recovering; recovering != nil {
			c.events.Add(func() { recovering(RecoveryEvent{Left: left}) })
		}
	}
}
