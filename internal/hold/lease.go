package hold

import (
	"fmt"
	"time"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/protocol"
)

// MinLease is the shortest lease.
const MinLease = 100 * time.Millisecond

// provisionalTime is how long a hold that was handed over goes before it asks for its full lease. Until
// then a short outage would cost it the lock, but most sections are over sooner and need no renewal.
const provisionalTime = 150 * time.Millisecond

// A lease is how long a grant may be counted on, and when to renew it.
type lease struct {
	deadline clock.Instant
	wake     clock.Instant
	nameBy   clock.Instant // when a renewal must make Redis name the holder; 0 if none is needed
	failure  error         // of the last renewal
	kind     leaseKind
}

type leaseKind uint8

const (
	renewable   leaseKind = iota
	provisional           // shorter than asked for, because the lock was handed over
	capped                // MaxHold allows no further renewal
	remembered            // it has been lost, and wake is when to forget it
)

// safeUntil is the last moment at which a holder may count on a ttl that Redis granted to a request
// sent at sent. The margin covers a late timer, and clocks whose rates differ by up to 1%.
func safeUntil(sent clock.Instant, ttl time.Duration) clock.Instant {
	margin := 10*time.Millisecond + min(ttl/10, 200*time.Millisecond) + ttl/100
	return sent.Add(ttl - margin)
}

// graceWithin returns how much of a lease from Redis is grace. A re-entry by owner gets the outermost
// hold's lease, which may have no room for the grace that it asked for.
func graceWithin(grace, lease time.Duration) time.Duration {
	if grace > 0 && lease-grace < MinLease-time.Millisecond {
		return lease / 2
	}
	return grace
}

func (l *lease) begin(now clock.Instant, r *protocol.Result, grace time.Duration) {
	if l.extend(r.Sent, r.Time-grace); r.Time < r.Receipt.Lease {
		l.kind, l.wake = provisional, min(l.wake, now.Add(provisionalTime).Truncate(pollTick))
	}
}

func (l *lease) extend(sent clock.Instant, ttl time.Duration) {
	if deadline := safeUntil(sent, ttl); deadline > l.deadline {
		l.deadline, l.failure = deadline, nil
		l.wake = min(deadline, sent.Add(ttl/3).Truncate(max(1, ttl/30)))
	}
}

func (l *lease) renewed(r *protocol.Result, length, grace time.Duration) {
	if l.extend(r.Sent, r.Time-grace); l.kind == capped || r.Time < length {
		l.kind, l.wake = capped, l.deadline
	} else {
		l.kind = renewable
	}
}

func (l *lease) renewNow(now clock.Instant) {
	if l.wake = now; l.kind == capped {
		l.kind = renewable
	}
}

func (l *lease) tick(now clock.Instant, length time.Duration) Duty {
	if now < l.wake && (l.nameBy == 0 || now < l.nameBy) {
		return Rest
	}
	l.nameBy = 0
	// If this renewal is not answered soon, another follows, since its connection may be dead.
	l.wake = min(l.deadline, now.Add(min(length/10, 500*time.Millisecond)))
	return Renew
}

func (l *lease) whyExpired() error {
	switch {
	case l.kind == capped:
		return errMaxHold
	case l.failure != nil:
		return fmt.Errorf("%w; the last renewal failed: %s", errExpired, l.failure.Error())
	}
	return errExpired
}
