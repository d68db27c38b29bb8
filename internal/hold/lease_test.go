package hold

import (
	"strings"
	"testing"
	"time"

	"github.com/reentrant/reentrant/internal/errs"
	"github.com/reentrant/reentrant/internal/protocol"
)

func TestTheDeadlineCountsFromTheRequest(t *testing.T) {
	for _, test := range []struct {
		name          string
		terms         protocol.Terms
		ttl, deadline time.Duration
	}{
		{"the default lease", usualTerms, 15_000 * ms, 14_640 * ms},
		{"the shortest lease", protocol.Terms{Lease: MinLease}, 100 * ms, 79 * ms},
		{"a hand-off", usualTerms, 3000 * ms, 2760 * ms},
		{"grace comes on top", protocol.Terms{Lease: 15_000 * ms, Grace: 5000 * ms}, 20_000 * ms, 14_640 * ms},
	} {
		t.Run(test.name, func(t *testing.T) {
			h := acquiring(t, test.terms).at(50 * ms).begin(granted(test.terms, start, test.ttl))
			equal(t, "deadline", h.deadline(), test.deadline)
			_, err := h.at(test.deadline - 1).live(h.outer)
			matches(t, "just before it", err, nil)
			_, err = h.at(test.deadline).live(h.outer)
			matches(t, "at it", err, errs.ErrLost)
		})
	}
}

func TestGraceFitsTheLeaseOfAnotherHolderWithTheSameOwner(t *testing.T) {
	theirs := protocol.Terms{Lease: 2000 * ms}
	h := acquiring(t, protocol.Terms{Lease: time.Minute, Grace: 5000 * ms}).begin(granted(theirs, start, 2000*ms))
	equal(t, "deadline", h.deadline(), 880*ms)
}

func TestRenewalComesAtAThirdAndRepeatsUntilAnswered(t *testing.T) {
	h := holding(t, usualTerms)
	equal(t, "early", h.at(4999*ms).tick(), Rest)
	equal(t, "at a third", h.at(5000*ms).tick(), Renew)
	equal(t, "after a failure", h.renewed(failure(errNetwork, protocol.Outage)), true)
	equal(t, "the next try", h.wake(), 5500*ms)
	equal(t, "then", h.at(5500*ms).tick(), Renew)

	h.at(5600 * ms).renewed(held(start.Add(5500*ms), 15_000*ms))
	h.renewed(held(start.Add(5000*ms), 15_000*ms)) // an older reply takes nothing away
	equal(t, "deadline", h.deadline(), 20_140*ms)
	equal(t, "the next renewal", h.wake(), 10_500*ms)
}

func TestAHandOffSoonAsksForItsFullLease(t *testing.T) {
	handedOver := func() *holder { return acquiring(t, usualTerms).begin(granted(usualTerms, start, 3000*ms)) }
	h := handedOver()
	equal(t, "at 150 ms", h.at(150*ms).tick(), Renew)
	h.renewed(held(h.now, 15_000*ms))
	equal(t, "deadline", h.deadline(), 14_790*ms)
	equal(t, "Close renews a full lease", h.close(), false)

	h = handedOver()
	equal(t, "Close renews a hand-off", h.close(), true)
	equal(t, "renewals after Close", h.at(150*ms).tick(), Forget)
}

func TestALossSaysWhy(t *testing.T) {
	for _, test := range []struct {
		name   string
		events func(*holder)
		want   error
		says   string
	}{
		{"silence", func(*holder) {}, errExpired, "ran out"},
		{"failed renewals", func(h *holder) { h.renewed(failure(errNetwork, protocol.Outage)) }, errExpired, errNetwork.Error()},
		{"a renewal that comes too late", func(h *holder) { h.at(14_640 * ms).renewed(held(h.now, time.Hour)) }, errExpired, "ran out"},
		{"MaxHold", func(h *holder) { h.at(5000 * ms).renewed(held(h.now, 12_000*ms)) }, errMaxHold, "MaxHold"},
		{"gone at a renewal", func(h *holder) { h.renewed(answer(protocol.StatusGone)) }, ErrRemoved, "no longer in Redis"},
		{"gone at a check", func(h *holder) { h.checked(answer(protocol.StatusGone)) }, ErrRemoved, "no longer in Redis"},
	} {
		t.Run(test.name, func(t *testing.T) {
			h := holding(t, usualTerms)
			test.events(h)
			h.at(20_000 * ms).tick()
			equal(t, "losses", len(h.losses), 1)
			matches(t, "the loss", h.losses[0], test.want)
			equal(t, h.losses[0].Error()+" says "+test.says, strings.Contains(h.losses[0].Error(), test.says), true)
			matches(t, "the ctx's cause", h.outer.heard, errs.ErrLost)
			matches(t, "Unlock", h.unlock(h.outer).Err, test.want)
		})
	}
}

func TestAnUnconfirmedGoneIsNoLoss(t *testing.T) {
	h, r := holding(t, usualTerms), answer(protocol.StatusGone)
	r.Err = errs.ErrNotReplicated
	h.checked(r)
	h.renewed(r)
	equal(t, "phase", h.grant.Phase(), Live)
}

func TestMaxHoldEndsRenewal(t *testing.T) {
	h := holding(t, usualTerms)
	h.at(5000 * ms).renewed(held(h.now, 12_000*ms))
	equal(t, "wake", h.wake(), h.deadline())
}

func TestALostHoldIsRememberedForAMinute(t *testing.T) {
	h := holding(t, usualTerms)
	equal(t, "at the loss", h.at(15*time.Second).tick(), Rest)
	equal(t, "wake", h.wake(), 75*time.Second)
	equal(t, "then", h.at(75*time.Second).tick(), Forget)
}

func TestAMinHoldBeyondTheLeaseIsToldAtOnce(t *testing.T) {
	for minHold, want := range map[time.Duration]Duty{time.Second: Rest, time.Hour: Renew} {
		h := holding(t, protocol.Terms{Lease: 15 * time.Second, MinHold: minHold})
		h.grant.CommitMinHold(h.now)
		equal(t, minHold.String(), h.tick(), want)
	}
}

// A snapshot has the hold with an old TTL, so it may yet expire and need to be put back.
func TestOnlyAnExtendedLeaseShowsThatARestartedServerHasTheHold(t *testing.T) {
	h, found, extended := holding(t, usualTerms), held(start, 0), held(start, 15_000*ms)
	found.Epoch, extended.Epoch = 1, 1
	h.checked(found)
	equal(t, "after a check", h.grant.Request(protocol.VerbRenew).Epoch, 0)
	h.renewed(extended)
	equal(t, "after a renewal", h.grant.Request(protocol.VerbRenew).Epoch, 1)
}
