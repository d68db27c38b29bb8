package reentrant

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/errs"
	"github.com/reentrant/reentrant/internal/protocol"
	"github.com/reentrant/reentrant/internal/transport"
)

// leaveWait is how long a waiter whose MaxWait has passed waits to hear that Redis is there.
const leaveWait = 200 * time.Millisecond

var errWaitOver = errors.New("MaxWait has passed")

// wait stands in line after an attempt was refused. Unless it is granted, the attempt is withdrawn.
// With false and no error, the caller begins again. holding says whether the acquisition has other names.
func (a *acquisition) wait(at *attempt, holding bool) (granted bool, _ error) {
	p, giveUpAt := &at.place, a.giveUpAt
	// Callers that race for names which they have in common can each get some. One that has the earlier
	// ones waits a moment for the others to give theirs back, or nobody would win.
	if now := clock.Now(); holding && giveUpAt != 0 && p.Last.Status == protocol.StatusBusy && p.Last.Time < raceTime {
		giveUpAt = max(giveUpAt, now.Add(raceTime-p.Last.Time))
	}
	if !p.WorthWaiting() || giveUpAt == a.began {
		a.withdraw(*at)
		return false, p.Refusal
	}

	switch err := a.standInLine(at, giveUpAt); {
	case err == nil && p.Refusal == nil:
		return true, nil
	case err != nil && !p.WorthWaiting():
		a.withdraw(*at)
		return false, err
	case err != nil:
		return false, a.leaveLine(at.grant, a.abandon(at, true), err, p.Refusal)
	}
	// The grant is void. A pause keeps a re-entry by owner, which gets one each time, from spinning.
	a.withdraw(*at)
	err := a.sleep(p.Sleep(clock.Now(), true, 0), giveUpAt)
	if errors.Is(err, errWaitOver) {
		err = p.Refusal
	}
	return false, err
}

// standInLine returns nil once the place has been granted, or is void.
func (a *acquisition) standInLine(at *attempt, giveUpAt clock.Instant) error {
	c, g, p := a.client, at.grant, &at.place
	w := a.beginWait(g.name, g, at.wait)
	defer c.table.endWait(w)
	c.inbox.enter()
	defer c.inbox.leave()
	timer := time.NewTimer(forever)
	defer timer.Stop()

	for p.Refusal != nil && !p.Void() {
		if !p.WorthWaiting() {
			return p.Refusal
		}
		c.table.answeredInLine(g, &p.Last)
		now := clock.Now()
		wake := now.Add(p.Sleep(now, c.inbox.working.Load(), rand.Float64())) //nolint:gosec // not a secret
		timer.Reset(min(wake, cmp.Or(giveUpAt, wake)).Sub(now))
		select {
		case <-a.ctx.Done():
			return errs.OfContext(a.ctx)
		case <-c.group.Stopping():
			return ErrClosed
		case notice := <-w.notices:
			if p.Notified(clock.Now(), notice) {
				return nil
			}
		case <-timer.C:
		}

		if err := w.deadlock.Load(); err != nil {
			return *err
		} else if now = clock.Now(); giveUpAt != 0 && now >= giveUpAt {
			return errWaitOver
		}
		a.ask(at, true, now)
		c.transport.Start(at.call)
		result := at.call.Await(a.ctx, a.answerLimit(now), c.group.Stopping())
		if result.Err != nil && (a.ctx.Err() != nil || c.group.Stopped()) {
			return cmp.Or(errs.OfContext(a.ctx), ErrClosed) // the place keeps the last real failure
		}
		p.Answered(clock.Now(), result)
	}
	return nil
}

// follow waits in the place of another caller. It ends with the lock, with an error, or with leads set
// and a place that this attempt is to go on with.
func (a *acquisition) follow(at *attempt) (leads bool, _ error) {
	t, w := &a.client.table, a.beginWait(at.grant.name, at.grant, at.wait)
	err := await(a, w.notices, a.giveUpAt)
	if deadlock := w.deadlock.Load(); deadlock != nil {
		err = *deadlock
	}
	switch promotion, refusal := t.leaveParty(w); {
	case promotion == nil:
		at.hold.level.cancel(err)
		return false, a.leaveLine(at.grant, nil, err, cmp.Or(refusal, ErrBusy))
	case promotion.err != nil:
		at.hold.level.cancel(promotion.err)
		return false, promotion.err
	case promotion.place != nil:
		at.place = *promotion.place
		return true, nil
	}
	return false, nil
}

// leaveLine returns the error for a wait that why has ended. cancel, unless it is nil, removes its
// place. refusal is what Redis last said.
func (a *acquisition) leaveLine(g *grant, cancel *transport.Call, why, refusal error) error {
	t, now, busy := a.client.transport, clock.Now(), errors.Is(refusal, ErrBusy)
	// ErrBusy needs an answer that shows Redis to be there. One that names the holder is better still.
	needsAnswer, limit := busy && errors.Is(why, errWaitOver), now.Add(undoWait)
	if needsAnswer {
		limit = now.Add(leaveWait)
	}
	calls := make([]*transport.Call, 0, 2)
	if cancel != nil {
		calls = append(calls, cancel)
	}
	timedOut := needsAnswer || busy && errors.Is(why, context.DeadlineExceeded)
	if timedOut && now.Sub(a.began) >= describeAfter || needsAnswer && cancel == nil {
		calls = append(calls, t.NewCall(protocol.Inspect(g.state.Key, 1, ""), now))
	}
	t.Start(calls...)
	var last protocol.Result
	for _, call := range calls {
		last = call.Await(context.Background(), limit, nil)
	}

	switch {
	case needsAnswer && last.Err != nil && !t.AnsweredSince(g.state.Key, now):
		return last.Err
	case errors.Is(why, errWaitOver):
		why = refusal
	case errors.Is(why, ErrDeadlock) && a.giveUpAt != 0:
		why = fmt.Errorf("%w: %w", ErrBusy, why)
	case !busy:
		why = errs.WithLastFailure(why, refusal)
	}
	if holder := describeHolder(&last); holder != "" {
		return fmt.Errorf("%w; held by %s", why, holder)
	}
	return why
}

func (a *acquisition) sleep(d time.Duration, giveUpAt clock.Instant) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	return await(a, timer.C, giveUpAt)
}

// await waits for an event within this process. It returns errWaitOver at giveUpAt, unless that is 0.
func await[T any](a *acquisition, event <-chan T, giveUpAt clock.Instant) error {
	var expired <-chan time.Time
	if giveUpAt != 0 {
		timer := time.NewTimer(clock.Until(giveUpAt))
		defer timer.Stop()
		expired = timer.C
	}
	select {
	case <-event:
		return nil
	case <-a.ctx.Done():
		return errs.OfContext(a.ctx)
	case <-a.client.group.Stopping():
		return ErrClosed
	case <-expired:
		return errWaitOver
	}
}

// awaitTurn waits until another goroutine of the same holder has left name.
func (a *acquisition) awaitTurn(name string, turn <-chan struct{}) error {
	defer a.client.table.endWait(a.beginWait(name, nil, nil))
	if err := await(a, turn, a.giveUpAt); !errors.Is(err, errWaitOver) {
		return err
	}
	return ErrBusy
}
