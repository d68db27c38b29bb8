package hold

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/errs"
	"github.com/reentrant/reentrant/internal/protocol"
)

const (
	pollTick    = 50 * time.Millisecond // polls fall on these ticks, so that they share calls
	outagePoll  = 200 * time.Millisecond
	foreignPoll = 100 * time.Millisecond // another library's release sends no notice

	// maxLateGrants stops a caller whose network is too slow for its lease from keeping the lock unused.
	maxLateGrants = 2
)

var (
	errLateGrant  = errors.New("the grant arrived after its lease had run out")
	errTokenEnded = fmt.Errorf("%w: the hold that the token names has ended", errs.ErrLost)
)

// A Place is an acquisition's side of the line, from its first request to its grant.
//
// A place in Redis is a short lease, which the waiter renews by asking for the lock again. A release
// gives the lock to the first waiter until that lease ends, and sends it a notice. The waiter knows
// when it last asked, so it knows how long such a grant is safe without another round trip. If the
// notice is lost, the next request finds the grant.
type Place struct {
	Terms *protocol.Terms
	Front bool // it has been at the front of the line, and has yet to join there again

	Seq     int64           // of the newest request
	Last    protocol.Result // of the newest request, or the grant that a notice brought
	Refusal error           // why Last is not a grant that can be used; nil if it is

	asked      clock.Instant // no attempt at the newest request was sent before this
	lateGrants int           // in a row
	answered   bool          // Redis has answered one of its requests
	inherited  bool          // its entry may have the owner of a caller that has left
}

// Ask begins a new request, and returns what that does if the lock is busy.
func (p *Place) Ask(now clock.Instant, mayQueue bool) protocol.Queue {
	p.Seq++
	switch p.asked = now; {
	case !mayQueue:
		return protocol.TryOnce
	case p.Front:
		return protocol.AtTheFront
	}
	return protocol.AtTheEnd
}

// Answered takes in the result of the newest request.
func (p *Place) Answered(now clock.Instant, r protocol.Result) {
	late := p.lateGrants
	p.Last, p.Refusal, p.lateGrants = r, nil, 0
	p.answered = p.answered || r.Err == nil || r.Trouble == protocol.Passing
	p.Front = p.Front && r.Status != protocol.StatusWaiting
	switch {
	case r.Err != nil:
		p.Refusal = r.Err
	case r.Status == protocol.StatusUpgrade:
		p.Refusal = errs.ErrUpgrade
	case r.Status == protocol.StatusGone:
		p.Refusal = errTokenEnded
	case r.Status != protocol.StatusGranted:
		p.Refusal = errs.ErrBusy
	case now >= safeUntil(r.Sent, r.Time-graceWithin(p.Terms.Grace, r.Receipt.Lease)):
		p.Refusal, p.lateGrants = errLateGrant, late+1
	}
}

// WorthWaiting reports whether a place that was refused may yet be granted. An outage ends the
// acquisition if it meets the first request, but a waiter in line rides it out.
func (p *Place) WorthWaiting() bool {
	if p.Last.Err != nil {
		return p.Last.Trouble == protocol.Passing || p.Last.Trouble == protocol.Outage && p.answered
	}
	return p.Refusal != nil && p.Last.Status != protocol.StatusUpgrade && p.Last.Status != protocol.StatusGone &&
		p.lateGrants < maxLateGrants
}

// Void reports whether Redis has a grant for this acquisition that can never be used. It was made during
// a recovery, or evicted before it was claimed. The caller cancels it and begins again under a new id.
func (p *Place) Void() bool {
	granted := p.Last.Status == protocol.StatusGranted
	return granted && errors.Is(p.Last.Err, errs.ErrRecovering) || p.Last.Status == protocol.StatusEvicted
}

// LeftSomething reports whether Redis may have a place or a grant that must be cancelled.
func (p *Place) LeftSomething() bool {
	status := p.Last.Status
	return p.Seq > 1 || p.Last.MayHaveRun || status == protocol.StatusGranted ||
		status == protocol.StatusWaiting || status == protocol.StatusEvicted
}

// Sleep returns how long to wait before asking again. hearsNotices says whether the subscription
// works, and random is from 0 to 1.
func (p *Place) Sleep(now clock.Instant, hearsNotices bool, random float64) time.Duration {
	switch {
	case errors.Is(p.Last.Err, errs.ErrRecovering):
		return min(protocol.PollInterval, max(pollTick, p.Last.Sent.Add(p.Last.Time).Sub(now)))
	case p.Last.Err != nil:
		return now.Add(outagePoll).Truncate(pollTick).Sub(now)
	case p.Last.Status == protocol.StatusWaiting:
		interval := protocol.PollInterval
		if !hearsNotices {
			interval = min(interval, p.handOffTime()/2) // or its turn could pass unseen
		}
		return min(p.Last.Time, p.asked.Add(interval).Truncate(interval/20).Sub(now))
	case p.Last.Status == protocol.StatusTurn:
		return time.Duration(float64(min(pollTick, time.Duration(p.Seq)*2*time.Millisecond)) * (1 + random) / 2)
	case p.Last.Status == protocol.StatusForeign:
		// The jitter keeps processes from always asking in the same order.
		return min(p.Last.Time+time.Millisecond, time.Duration(float64(foreignPoll)*(1+random)/2))
	}
	return 0
}

// handOffTime is the least that a grant by hand-off lasts, from the waiter's newest request.
func (p *Place) handOffTime() time.Duration {
	return min(protocol.PlaceLease, p.Terms.Lease, cmp.Or(p.Terms.MaxHold, p.Terms.Lease)).Truncate(time.Millisecond)
}

// Notified reports whether a notice has brought a grant that can be used without asking Redis.
func (p *Place) Notified(now clock.Instant, n protocol.Notice) bool {
	ttl := p.handOffTime()
	switch {
	case n.Seq != p.Seq: // a grant to an older request may have ended since
	case p.Last.Err != nil, p.Last.MayHaveRun: // the notice may be from a former primary
	case p.Last.Replicated: // the notice overtakes replication, and WAIT covers only a write of our own
	case now.Sub(p.asked) > ttl/2, p.Terms.Grace > 0: // better to claim the grant than to start with most of it gone
	default:
		p.Last.Reply = protocol.Reply{Status: protocol.StatusGranted, Time: ttl, Count: 1, Receipt: n.Receipt, Reserved: n.Reserved}
		p.Last.Sent, p.Refusal = p.asked, nil
		return true
	}
	return false
}
