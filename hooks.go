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
	// Acquired is called on the caller's goroutine when an acquisition ends, well or badly, with the
	// caller's ctx.
	Acquired func(context.Context, AcquireEvent)
	// Ended is called once for each successful acquisition, when its level is released or lost or
	// the client is closed. Its ctx has the values of the level's, and is already cancelled.
	Ended func(context.Context, EndEvent)
	// Renewed is called after each renewal, whether it worked or not.
	Renewed func(RenewEvent)
}

// An AcquireEvent describes one attempt to take one name.
type AcquireEvent struct {
	Name      string
	Began     time.Time
	Took      time.Duration
	Contended bool  // somebody else had the lock, or the turn within a hold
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

// report tells hooks of an acquisition of name that made h or failed with err.
func (a *acquisition) report(ctx context.Context, name string, h *Hold, err error) {
	c := a.client
	if len(c.config.hooks) == 0 {
		return
	}
	now := clock.Now()
	event := AcquireEvent{Name: name, Began: a.began.Time(), Took: now.Sub(a.began), Err: err}
	if event.Contended = a.waitedFor == name || errors.Is(err, ErrBusy); h != nil {
		event.Count, event.Fence, event.Contended = h.Count(), h.Fence(), h.contended
	}
	for _, hooks := range c.config.hooks {
		if hooks.Acquired != nil {
			hooks.Acquired(ctx, event)
		}
	}
	if h == nil {
		return
	}
	h.grant.mu.Lock()
	defer h.grant.mu.Unlock()
	if h.announced = now; h.level.Cause() != nil {
		c.reportEndLater(h, h.level.Cause())
	}
}

func (c *Client) reportEnd(h *Hold, at clock.Instant, err error) {
	event := EndEvent{
		Name: h.grant.name, Began: h.announced.Time(), Took: at.Sub(h.announced), Count: h.Count(), Fence: h.Fence(), Err: err,
	}
	for _, hooks := range c.config.hooks {
		if hooks.Ended != nil {
			hooks.Ended(&h.context, event)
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

func (c *Client) reportEndLater(h *Hold, err error) {
	at := clock.Now()
	c.events.Add(func() { c.reportEnd(h, at, err) })
}

func (c *Client) reportRenewalLater(name string, err error) {
	for _, hooks := range c.config.hooks {
		if renewed := hooks.Renewed; renewed != nil {
			c.events.Add(func() { renewed(RenewEvent{Name: name, Err: err}) })
		}
	}
}
