package reentrant

import (
	"context"
	"errors"
	"time"

	"github.com/petermattis/goid"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/errs"
	"github.com/reentrant/reentrant/internal/hold"
	"github.com/reentrant/reentrant/internal/protocol"
	"github.com/reentrant/reentrant/internal/transport"
)

const (
	// shortestAnswerWait is the time that a request gets to be answered, however short MaxWait is.
	shortestAnswerWait = 250 * time.Millisecond

	// raceTime is how long a grant may belong to a rival DoAll that is about to give it back.
	raceTime = 150 * time.Millisecond
)

// An entryPoint is the kind of call that an acquisition comes from.
type entryPoint uint8

const (
	byLock entryPoint = iota
	byTryLock
	byDo // Do and DoAll, which release their levels themselves
)

// An acquisition is one call that takes one name or many.
type acquisition struct {
	lockOptions
	client       *Client
	ctx          context.Context // the caller's, with each hold so far derived from the one before
	named        *Owner          // from WithOwner, or nil
	by           entryPoint
	goroutine    int64
	began        clock.Instant
	giveUpAt     clock.Instant // 0 for never
	caller       callSite
	alone        bool   // it is for one name
	waitedFor    string // the last name that it had to wait for
	waitReported bool   // the Waiting hook has been called, and Acquired has yet to say so
	hookPanic    any    // of that hook
}

// acquire is the one way into a lock. It takes all of names, which are sorted and distinct, or none.
// It appends their holds to holds, and the last one's ctx carries them all.
func (c *Client) acquire(ctx context.Context, names []string, opts []LockOption, by entryPoint, caller callSite, holds []*Hold) ([]*Hold, error) {
	a := acquisition{
		lockOptions: c.defaults, client: c, ctx: ctx, by: by, caller: caller, alone: len(names) == 1,
		goroutine: goid.Get(), began: clock.Now(),
	}
	name, err := a.prepare(names, opts)
	if err == nil {
		holds, name, err = a.takeAll(names, holds)
	}
	if err != nil {
		a.report(ctx, name, nil, err)
		return nil, lockError("lock", name, err)
	}

	delivered := false
	defer func() {
		if !delivered { // a hook panicked, so nobody would ever release them
			undo(holds)
		}
	}()
	for _, h := range holds {
		if l := h.level; a.MinHold > 0 && l.state.Parent == nil {
			c.table.commitMinHold(l.grant)
		}
		a.report(ctx, h.level.grant.name, h.level, nil)
	}
	delivered = true
	return holds, nil
}

// prepare checks the input, and returns the name that an error is about.
func (a *acquisition) prepare(names []string, opts []LockOption) (_ string, err error) {
	for _, name := range names {
		if err := a.client.checkUsable(name); err != nil {
			return name, err
		}
	}
	if len(opts) > 0 {
		a.lockOptions = a.with(opts)
	}
	if a.by == byTryLock {
		a.maxWait = 0
	}
	if a.maxWait < forever {
		a.giveUpAt = a.began.Add(a.maxWait)
	}
	a.named, err = scopeOf(a.ctx).namedOwner()
	return names[0], errors.Join(a.err, err)
}

func (a *acquisition) takeAll(names []string, holds []*Hold) (_ []*Hold, failed string, err error) {
	holds, rest, failed, err := a.reenterAll(names, holds)
	if len(rest) > 0 {
		a.client.group.Enter() // so that Close waits until a failed acquisition is undone
		defer a.client.group.Leave()
		a.client.transport.UsesLease(a.Lease + a.Grace)
	}
	// Callers that race for the same names, and will not wait, could each get some and all fail. So unless
	// Redis takes them in one step, the first name decides alone.
	if a.maxWait == 0 && len(rest) > 1 && !a.client.transport.TakesTogether(len(rest)) {
		for before := len(holds); err == nil && len(holds) == before; {
			holds, err = a.take(rest[:1], holds)
		}
		failed, rest = rest[0], rest[1:]
	}
	// After a busy name, fewer are tried at once, so that much contention does not mean much undoing.
	for window := len(rest); err == nil && len(rest) > 0; {
		before, tried := len(holds), rest[:min(window, len(rest))]
		holds, err = a.take(tried, holds)
		if rest = rest[len(holds)-before:]; err != nil {
			failed = rest[0]
		} else if window *= 2; len(holds)-before < len(tried) {
			window = 2
		}
	}
	if err == nil && len(names) > 1 {
		failed, err = names[0], errs.OfContext(a.ctx) // an earlier name may have been lost meanwhile
	}
	if err != nil {
		undo(holds)
	}
	return holds, failed, err
}

// An attempt is an acquisition's work on one name that it does not hold.
type attempt struct {
	grant *grant
	hold  *Hold // nil until it is needed
	wait  *wait // nil until it is needed
	call  *transport.Call
	place hold.Place
}

// take asks for names in one round trip, and keeps those before the first that is refused. It then
// waits for that one, and leaves the rest for later: to keep them meanwhile would break the order that
// prevents deadlock. It may take fewer than it was given, or none, with no error.
func (a *acquisition) take(names []string, holds []*Hold) ([]*Hold, error) {
	if err := errs.OfContext(a.ctx); err != nil {
		return holds, err
	}
	var oneAttempt [1]attempt
	var oneCall [1]*transport.Call
	var now clock.Instant
	attempts, calls := oneAttempt[:0], oneCall[:0]
	for i, name := range names {
		at, asks, err := a.newAttempt(name, i == 0)
		if err != nil && i > 0 {
			break
		}
		if err == nil && !asks {
			asks, err = a.follow(&at)
		}
		switch {
		case err != nil:
			return holds, err
		case !asks:
			return a.keep(&at, holds), nil
		}
		now = clock.Now()
		a.ask(&at, len(names) == 1 && a.maxWait > 0, now)
		attempts, calls = append(attempts, at), append(calls, at.call)
	}
	a.client.transport.Start(calls...)

	limit := a.answerLimit(now)
	for i := range attempts {
		at := &attempts[i]
		if a.awaitAnswer(at, limit); at.place.Refusal != nil {
			a.withdrawUnanswered(attempts[i+1:], limit)
			if granted, err := a.wait(at, len(holds) > 0); !granted {
				return holds, err
			}
			return a.admit(at, holds)
		}
		var err error
		if holds, err = a.admit(at, holds); err != nil {
			a.withdrawUnanswered(attempts[i+1:], limit)
			return holds, err
		}
	}
	return holds, nil
}

// newAttempt enters an attempt in the client's table. asks is false if it has joined another's place.
func (a *acquisition) newAttempt(name string, mayWait bool) (at attempt, asks bool, _ error) {
	claim := scopeOf(a.ctx).claimOn(a.client, name)
	var turn *ownerTurn
	if claim == nil {
		var err error
		if turn, err = a.takeOwnerTurn(name, mayWait); err != nil {
			return at, false, err
		}
	}
	mayShare := a.alone && a.maxWait > 0 && a.named == nil && claim == nil && hold.MayShare(&a.Terms)
	g := a.newGrant(name, claim, mayShare)
	g.turn, at.grant, at.place.Terms = turn, g, g.state.Terms
	asks = a.add(&at, mayShare)
	return at, asks, nil
}

// ask prepares the attempt's next request. mayQueue says whether it joins the line.
func (a *acquisition) ask(at *attempt, mayQueue bool, now clock.Instant) {
	c, g := a.client, at.grant
	queue := at.place.Ask(now, mayQueue)
	parameters := c.usualParameters
	if at.place.Seq > 1 || queue != protocol.AtTheEnd || g.state.Terms != &c.defaults.Terms {
		parameters = g.state.Terms.Parameters(at.place.Seq, queue)
	}
	at.call = c.transport.NewCall(protocol.Acquire(g.state.Key, g.id, g.state.Owner, parameters), now)
	at.call.SlowPath, at.call.Late = at.place.Seq > 1 || at.place.Front, g
}

func (a *acquisition) awaitAnswer(at *attempt, limit clock.Instant) {
	result := at.call.Await(a.ctx, limit, a.client.group.Stopping())
	at.place.Answered(clock.Now(), result)
}

// answerLimit is how long to wait for the answer to a request that is sent now.
func (a *acquisition) answerLimit(now clock.Instant) clock.Instant {
	limit := now.Add(transport.CallTimeout)
	if a.maxWait == 0 || a.giveUpAt == 0 {
		return limit
	}
	return min(limit, max(now.Add(shortestAnswerWait), a.giveUpAt))
}

// admit makes a hold of the attempt's grant.
func (a *acquisition) admit(at *attempt, holds []*Hold) ([]*Hold, error) {
	g := at.grant
	if at.hold == nil {
		at.hold = a.newHold(&g.outermost, g, nil)
	}
	if !a.client.table.begin(g, &at.place) {
		undo([]*Hold{at.hold})
		return holds, ErrClosed
	}
	return a.keep(at, holds), nil
}

func (a *acquisition) keep(at *attempt, holds []*Hold) []*Hold {
	at.hold.level.contended, a.ctx = a.waitedFor == at.grant.name, &at.hold.context
	return append(holds, at.hold)
}

func (a *acquisition) withdrawUnanswered(attempts []attempt, limit clock.Instant) {
	for i := range attempts {
		a.awaitAnswer(&attempts[i], limit)
	}
	a.withdraw(attempts...)
}

// withdraw ends attempts that will not become holds, and undoes what they may have made in Redis.
func (a *acquisition) withdraw(attempts ...attempt) {
	var cancels []*transport.Call
	for i := range attempts {
		if call := a.abandon(&attempts[i], false); call != nil {
			cancels = append(cancels, call)
		}
	}
	a.client.transport.Start(cancels...)
	limit := clock.Now().Add(undoWait)
	for _, call := range cancels {
		call.Await(context.Background(), limit, nil)
	}
}

// abandon ends an attempt, and returns the call that undoes it, or nil. Others that wait in its place go on
// there if it gives up for a reason of its own, which is certain if ownReason is set.
func (a *acquisition) abandon(at *attempt, ownReason bool) *transport.Call {
	c, failure := a.client, at.place.Refusal
	if at.hold != nil {
		at.hold.level.cancel(failure)
	}
	ownReason = ownReason || a.ctx.Err() != nil || a.giveUpAt != 0 && clock.Now() >= a.giveUpAt
	if c.group.Stopped() {
		ownReason, failure = false, ErrClosed
	}
	if inherited := c.table.abandon(at.grant, &at.place, ownReason, failure); inherited || !at.place.LeftSomething() {
		return nil
	}
	return at.grant.cancelCall()
}
