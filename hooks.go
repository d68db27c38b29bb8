package reentrant

import (
	"context"
	"time"

	"github.com/reentrant/reentrant/internal/batch"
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

// reportAcquisition tells hooks of an acquisition that made h or failed with err.
func (r *request) reportAcquisition(ctx context.Context, name string, h *Hold, err error) {
	c := r.client
	if len(c.config.hooks) == 0 {
		return
	}
	now := time.Now()
	event := AcquireEvent{Name: name, Began: r.began, Took: now.Sub(r.began), Contended: r.waited || isBusy(err), Err: err}
	if h != nil {
		event.Count, event.Fence = h.Count(), h.Fence()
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
	if h.announced = now; h.cause != nil {
		c.reportEndLater(h, h.cause)
	}
}

func (c *Client) reportEnd(h *Hold, at time.Time, err error) {
	event := EndEvent{
		Name: h.grant.name, Began: h.announced, Took: at.Sub(h.announced), Count: h.Count(), Fence: h.Fence(), Err: err,
	}
	for _, hooks := range c.config.hooks {
		if hooks.Ended != nil {
			hooks.Ended(&h.context, event)
		}
	}
}

// The reports below are made under a mutex, so they reach users' code by way of a queue.

func runReports(_ *batch.Worker, reports []func()) {
	for _, report := range reports {
		report()
	}
}

func (c *Client) reportEndLater(h *Hold, err error) {
	at := time.Now()
	c.reports.Add(func() { c.reportEnd(h, at, err) })
}

func (c *Client) reportLoss(g *grant, why error) {
	c.named.forgetLater(g)
	c.reports.Add(func() {
		c.config.log().Warn("reentrant: lock lost", "name", g.name, "fence", g.receipt.fence, "reason", why)
	})
}

// reportRenewal logs at most one failure a second, since an outage fails every hold's renewal.
// The caller holds the watchdog's mutex, which guards c.renewalLogged.
func (c *Client) reportRenewal(g *grant, err error) {
	if err != nil && time.Since(c.renewalLogged) >= time.Second {
		c.renewalLogged = time.Now()
		left := time.Until(g.deadlineTime())
		c.reports.Add(func() {
			c.config.log().Warn("reentrant: renewal failed", "name", g.name, "left", left, "error", err)
		})
	}
	for _, hooks := range c.config.hooks {
		if renewed := hooks.Renewed; renewed != nil {
			c.reports.Add(func() { renewed(RenewEvent{Name: g.name, Err: err}) })
		}
	}
}
