package transport

import (
	"context"
	"sync"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/errs"
	"github.com/reentrant/reentrant/internal/protocol"
)

// A Call is one request on its way through the transport.
type Call struct {
	// The caller may set these before Start.
	protocol.Request
	RetryUntil clock.Instant
	Done       func(*Call, *protocol.Result) // takes the place of Await; must not block
	Late       LateReplier

	// These belong to whichever goroutine is moving the call along.
	transport  *Transport
	slot       uint16
	withSource bool   // Redis did not know the script
	alone      bool   // its slot is migrating, so a script call may name only one key
	verify     bool   // it found nothing, and the server must be checked before that is believed
	askAt      string // where a migrating slot has its key
	failures   int
	result     protocol.Result

	wake    chan struct{} // has room for a signal from finish and one from timeout
	timeout *timeout

	mu       sync.Mutex // guards the fields below
	stage    stage
	interest interest
	failure  error // why the last attempt did not finish the call
}

// A LateReplier hears that an attempt came back which may have put a lock into Redis after its caller
// had moved on.
type LateReplier interface{ LateReply() }

type stage uint8

const (
	unsent stage = iota
	sent
	finished
)

// interest is how much the caller still cares for a call's result.
type interest uint8

const (
	awaited   interest = iota
	detached           // nobody listens, but the request should still happen
	withdrawn          // the request must not be sent again
)

// NewCall returns a call that is tried for CallTimeout from now.
func (t *Transport) NewCall(r protocol.Request, now clock.Instant) *Call {
	c, _ := t.calls.Get().(*Call)
	c.Request, c.RetryUntil = r, now.Add(CallTimeout)
	return c
}

// Do starts a call and awaits it for as long as it is tried.
func (t *Transport) Do(ctx context.Context, c *Call) protocol.Result {
	limit := c.RetryUntil
	t.Start(c)
	return c.Await(ctx, limit, nil)
}

// Detach marks a call, before Start, as one whose result nobody wants.
func (c *Call) Detach() *Call {
	c.interest = detached
	return c
}

// Await returns a started call's result, or an error once ctx ends, limit passes or closed is closed.
// The caller must not use the call again.
func (c *Call) Await(ctx context.Context, limit clock.Instant, closed <-chan struct{}) protocol.Result {
	c.timeout.set(limit)
	var interrupted error
	if done := ctx.Done(); done == nil && closed == nil {
		<-c.wake
	} else {
		select {
		case <-c.wake:
		case <-done:
			interrupted = errs.OfContext(ctx)
		case <-closed:
			interrupted = errs.ErrClosed
		}
	}
	if passed := c.timeout.clear(); passed && interrupted == nil {
		interrupted = errNoAnswer
	}
	if interrupted != nil {
		return c.giveUp(interrupted)
	}

	result, t := c.result, c.transport
	*c = Call{transport: t, wake: c.wake, timeout: c.timeout}
	t.calls.Put(c)
	return result
}

// Queued reports whether a call that has Done is still waiting for its first round trip.
func (c *Call) Queued() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.stage == unsent
}

// giveUp ends the caller's wait for the reason why, unless the call has just finished.
func (c *Call) giveUp(why error) protocol.Result {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stage == finished {
		return c.result
	}
	c.interest = withdrawn
	if c.Verb.Frees() || c.Verb == protocol.VerbCount {
		c.interest = detached
	}
	result := protocol.Result{Err: errs.WithLastFailure(why, c.failure), MayHaveRun: c.stage == sent}
	if c.failure != nil {
		result.Trouble = c.transport.troubleOf(c.failure)
	}
	return result
}

// markSent returns false if the call must not be sent.
func (c *Call) markSent() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.interest == withdrawn {
		return false
	}
	c.stage = sent
	return true
}

// noteFailure records why the call must be sent again, and returns who still cares.
func (c *Call) noteFailure(cause error) interest {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failure = cause
	return c.interest
}

// finish delivers the result. The transport must not touch the call afterwards.
func (c *Call) finish(err error) {
	c.mu.Lock()
	if c.result.Err = err; err != nil {
		c.result.Trouble = c.transport.troubleOf(err)
	}
	interest, done, late := c.interest, c.Done, c.Late
	if c.stage == unsent || !c.mayCreate() || interest == awaited && c.Verb == protocol.VerbAcquire {
		late = nil
	}
	c.stage = finished
	c.mu.Unlock()
	switch {
	case done != nil:
		done(c, &c.result)
	case interest == awaited:
		c.wake <- struct{}{}
	}
	if late != nil {
		late.LateReply()
	}
}

// mayCreate reports whether the request can put a lock into Redis.
func (c *Call) mayCreate() bool { return c.Verb == protocol.VerbAcquire || c.Restoring() }

// inBackground reports whether the call travels apart from callers' calls, so that they cannot delay it.
func (c *Call) inBackground() bool {
	return c.Verb == protocol.VerbRenew || c.Verb == protocol.VerbCheck
}

// needsVerdict reports whether the reply is worth anything only if the server is the expected one.
func (c *Call) needsVerdict() bool {
	return c.Verb == protocol.VerbAcquire || c.inBackground() || c.verify
}

// needsReplicas reports whether a failover that forgot the request would do harm. A call that is being
// verified needs them too, because a former primary may say that a lock is gone.
func (c *Call) needsReplicas() bool {
	return c.Verb == protocol.VerbAcquire || c.Verb == protocol.VerbRenew || c.Verb.Frees() || c.verify
}
