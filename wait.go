package reentrant

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/errs"
	"github.com/reentrant/reentrant/internal/protocol"
)

// leaveWait is how long a waiter whose MaxWait has passed waits to hear that Redis is there.
const leaveWait = 200 * time.Millisecond

var errWaitOver = errors.New("MaxWait has passed")

// wait stands in line after an attempt was refused. Unless it is granted, the attempt is withdrawn.
// With false and no error, the caller begins again. holding says whether the acquisition has other names.
func (a *acquisition) wait(at *attempt, holding bool) (granted bool, _ error) {
	p, giveUpAt := &at.place, a.giveUpAt
	// Callers that race for the same names can each get some. One that got the first waits a moment
	// for the others to give theirs back, or nobody would win.
	if now := clock.Now(); holding && giveUpAt != 0 && p.Last.Status == protocol.StatusBusy && p.Last.Time < raceTime {
		giveUpAt = max(giveUpAt, now.Add(raceTime-p.Last.Time))
	}
	if !p.WorthWaiting() || giveUpAt == a.began {
		a.withdraw(*at)
		return false, p.Refusal
	}

	a.waitedFor = at.grant.name
	switch err := a.standInLine(at, giveUpAt); {
	case err == nil && p.Refusal == nil:
		return true, nil
	case errors.Is(err, errWaitOver) && errors.Is(p.Refusal, ErrBusy):
		return false, a.leaveBusyLine(at.grant)
	case errors.Is(err, errWaitOver):
		a.withdraw(*at)
		return false, p.Refusal
	case err != nil:
		a.withdraw(*at)
		return false, errs.WithLastFailure(err, p.Last.Err)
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
	c, p := a.client, &at.place
	notices := c.table.notices(at.grant)
	c.inbox.enter()
	defer c.inbox.leave()
	timer := time.NewTimer(forever)
	defer timer.Stop()

	for p.Refusal != nil && !p.Void() {
		if !p.WorthWaiting() {
			return p.Refusal
		}
		now := clock.Now()
		wake := now.Add(p.Sleep(now, c.inbox.working.Load(), rand.Float64())) //nolint:gosec // not a secret
		timer.Reset(min(wake, cmp.Or(giveUpAt, wake)).Sub(now))
		select {
		case <-a.ctx.Done():
			return errs.OfContext(a.ctx)
		case <-c.group.Stopping():
			return ErrClosed
		case notice := <-notices:
			if p.Notified(clock.Now(), notice) {
				return nil
			}
		case <-timer.C:
		}

		if now = clock.Now(); giveUpAt != 0 && now >= giveUpAt {
			return errWaitOver
		}
		a.ask(at, true)
		c.transport.Start(at.call)
		result := at.call.Await(a.ctx, a.answerLimit(now), c.group.Stopping())
		if result.Err != nil && (a.ctx.Err() != nil || c.group.Stopped()) {
			return cmp.Or(errs.OfContext(a.ctx), ErrClosed) // the place keeps the last real failure
		}
		p.Answered(clock.Now(), result)
	}
	return nil
}

// leaveBusyLine returns ErrBusy only if Redis is known to be there.
func (a *acquisition) leaveBusyLine(g *grant) error {
	g.abandon()
	t, now, call := a.client.transport, clock.Now(), g.cancelCall()
	t.Start(call)
	if err := call.Await(context.Background(), now.Add(leaveWait), nil).Err; err != nil && !t.AnsweredSince(g.state.Key, now) {
		return err
	}
	return ErrBusy
}

func (a *acquisition) sleep(d time.Duration, giveUpAt clock.Instant) error {
	done := make(chan struct{})
	defer time.AfterFunc(d, func() { close(done) }).Stop()
	return a.await(done, giveUpAt)
}

// await waits for an event within this process. It returns errWaitOver at giveUpAt, unless that is 0.
func (a *acquisition) await(event <-chan struct{}, giveUpAt clock.Instant) error {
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
	a.waitedFor = name
	if err := a.await(turn, a.giveUpAt); !errors.Is(err, errWaitOver) {
		return err
	}
	return ErrBusy
}
