package reentrant

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

const (
	placeLease   = 3 * time.Second // PLACE in lua/acquire.lua is the same
	pollInterval = placeLease / 3
	pollTick     = 50 * time.Millisecond // polls fall on these ticks, so that they share calls
	outagePoll   = 200 * time.Millisecond
	foreignPoll  = 100 * time.Millisecond // another library's release tells us nothing

	// maxLateGrants stops a caller whose network is too slow for its lease from keeping the lock unused.
	maxLateGrants = 2

	// leaveWait is how long a waiter whose MaxWait has passed waits to hear that Redis is there.
	leaveWait = 200 * time.Millisecond
)

// A waiter is an acquisition in line.
//
// Its place is a short lease, which it renews by asking for the lock again. A release hands the
// lock to the first waiter for as long as that place would have lasted, and tells it by pub/sub.
// The waiter knows when it last asked, so it knows how long such a grant is safe without another
// round trip. If the message is lost, the next renewal of the place finds the grant.
type waiter struct {
	request
	grant   *grant
	notices chan notice

	asked time.Time // when the newest request was made; no attempt at it was sent before that
	last  outcome   // the newest request's
	late  int       // grants in a row that came too late to use
	node  *node     // the last that was asked
}

// standInLine waits for the grant that first did not bring. heard is the inbox's count from before
// the first request. On an error the line has been left.
func (r *request) standInLine(ctx context.Context, g *grant, first outcome, heard uint64) (outcome, error) {
	c := r.client
	r.waited = true
	w := waiter{request: *r, grant: g, asked: g.born, last: first, node: first.node}
	w.notices = c.inbox.expect(g.id, heard)
	defer c.inbox.forget(g.id)

	result, err := w.await(ctx)
	switch {
	case err == nil:
		return result, nil
	case errors.Is(err, errWaitOver):
		return outcome{}, w.giveUp()
	}
	_ = g.cancel(undoWait)
	return outcome{}, withLastFailure(err, w.last.err)
}

var errWaitOver = errors.New("MaxWait has passed")

func (w *waiter) await(ctx context.Context) (outcome, error) {
	expired, stop := w.waitLimit()
	defer stop()
	poll := time.NewTimer(w.sleep())
	defer poll.Stop()
	for {
		select {
		case <-ctx.Done():
			return outcome{}, contextError(ctx)
		case <-w.client.crew.Stopping():
			return outcome{}, ErrClosed
		case <-expired:
			return outcome{}, errWaitOver
		case n := <-w.notices:
			if result, ok := w.handedOver(n); ok {
				return result, nil
			}
		case <-poll.C:
		}

		if final, err := w.ask(ctx); final {
			return w.last, err
		}
		poll.Reset(w.sleep())
	}
}

// ask renews the place, and reports whether that has ended the wait.
func (w *waiter) ask(ctx context.Context) (final bool, err error) {
	c := w.client
	w.asked = time.Now()
	if w.maxWait != forever && w.asked.Sub(w.began) >= w.maxWait {
		return true, errWaitOver
	}
	o := w.acquireOp(w.grant, true, w.asked)
	c.store.start(o)
	result := c.store.await(ctx, o, w.answerLimit(w.asked), c.crew.Stopping())
	if result.err != nil && (ctx.Err() != nil || c.crew.Stopped()) {
		return true, cmp.Or(contextError(ctx), ErrClosed) // w.last keeps the last real failure
	}
	w.last = result
	if result.node != nil {
		w.node = result.node
	}

	err = refusal(result)
	if w.late++; !errors.Is(err, errLateGrant) {
		w.late = 0
	}
	notALock := result.status == statusForeign && result.err != nil
	return err == nil || notALock || w.late == maxLateGrants || errors.Is(err, ErrUpgrade) || isClientClosed(err), err
}

// sleep returns how long to wait before asking again.
func (w *waiter) sleep() time.Duration {
	if w.last.err != nil {
		return time.Until(w.client.onTick(time.Now().Add(outagePoll), pollTick))
	}
	if w.last.status == statusWaiting {
		interval := pollInterval
		if !w.client.inbox.working.Load() {
			interval = min(interval, w.handOverTime()/2) // or its turn could pass unseen
		}
		return min(w.last.ttl, time.Until(w.client.onTick(w.asked.Add(interval), interval/20)))
	}
	if w.last.status == statusForeign {
		// The jitter keeps processes from always asking in the same order.
		return min(w.last.ttl+time.Millisecond, foreignPoll/2+rand.N(foreignPoll/2)) //nolint:gosec // not a secret
	}
	return 0
}

// handOverTime is the least that a grant by hand-over lasts, from the waiter's newest request.
func (w *waiter) handOverTime() time.Duration {
	return min(placeLease, w.lease.Truncate(time.Millisecond), cmp.Or(w.maxHold, forever))
}

// handedOver returns the grant that a notice brings, if it can be used without asking Redis.
func (w *waiter) handedOver(n notice) (outcome, bool) {
	// A grant made on an older request may have ended since. With replicas, the message comes before
	// any of them has the grant, and WAIT covers only a write of our own. A request that was sent
	// twice may have had its notice from a former primary.
	if n.seq != w.grant.seq || w.last.err != nil || w.last.replicated || w.last.unsure {
		return outcome{}, false
	}
	ttl := w.handOverTime()
	if time.Since(w.asked) > ttl/2 {
		return outcome{}, false // better to claim it than to start with most of it gone
	}
	return outcome{reply: reply{status: statusGranted, ttl: ttl, count: 1, receipt: n.receipt}, sent: w.asked}, true
}

// giveUp leaves the line once MaxWait has passed. That is ErrBusy only if Redis is known to be there.
func (w *waiter) giveUp() error {
	if err := refusal(w.last); !isBusy(err) {
		_ = w.grant.cancel(undoWait)
		return err
	}
	answers := w.node.answers.Load()
	if err := w.grant.cancel(leaveWait); err != nil && w.node.answers.Load() == answers {
		return err
	}
	return ErrBusy
}
