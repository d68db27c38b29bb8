package hold

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/protocol"
)

// nextPhases is the diagram on Phase, from Live on.
var nextPhases = map[Phase][]Phase{
	Live:      {Closed, Lost, Releasing},
	Closed:    {Lost, Releasing},
	Releasing: {Released, Lost},
}

// TestAGrantInAnyOrderOfEvents has replies arrive late, out of order or never, among a hold's other events.
func TestAGrantInAnyOrderOfEvents(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		terms := protocol.Terms{
			Lease: rapid.SampledFrom([]time.Duration{15 * time.Second, time.Second, MinLease}).Draw(t, "lease"),
			Grace: rapid.SampledFrom([]time.Duration{0, 50 * ms, 20 * time.Second}).Draw(t, "grace"),
			Limit: rapid.SampledFrom([]int{protocol.Exclusive, protocol.Shared}).Draw(t, "limit"),
		}
		if rapid.Bool().Draw(t, "shares a place") {
			terms = protocol.Terms{Lease: terms.Lease}
		}
		ttl := terms.Grace + rapid.SampledFrom([]time.Duration{terms.Lease, terms.Lease / 2}).Draw(t, "ttl")
		grant := granted(terms, start, ttl)
		grant.Reserved = MayShare(&terms)
		h := acquiring(t, terms).begin(grant)
		h.grant.Followed = grant.Reserved
		r := &run{holder: h, terms: terms, levels: []*level{h.outer}, expires: start.Add(ttl), phase: Live}
		t.Repeat(map[string]func(*rapid.T){
			"pass time": r.passTime, "tick": r.fireTimer, "check": r.check, "reply": r.reply, "reply again": r.reply,
			"enter": r.enterLevel, "enter more": r.enterLevel, "give up": r.giveUp, "unlock": r.unlockLevel, "rarely": r.rarely,
			"pass on": r.passOn, "": r.requireRules,
		})
		r.finish(t)
	})
}

// A run is a hold, the calls that it has in flight, and what the rules need to remember.
type run struct {
	*holder
	terms   protocol.Terms
	levels  []*level // that Enter did not refuse
	waiting []*level
	flying  []func(protocol.Result) // each takes in a call's result

	expires clock.Instant // the earliest that Redis may let the lock go
	remote  int64         // levels that the owner has released elsewhere

	phase      Phase
	seq        int64
	count      int
	goroutines int64
}

func (r *run) passTime(t *rapid.T) {
	if rapid.IntRange(0, 15).Draw(t, "to the deadline") == 15 {
		r.now = max(r.now, r.grant.Deadline().Add(time.Duration(rapid.IntRange(-1, 1).Draw(t, "off by"))))
	} else {
		r.now = r.now.Add(r.terms.Lease / 20 * time.Duration(rapid.IntRange(0, 5).Draw(t, "twentieths")))
	}
}

func (r *run) fireTimer(t *rapid.T) {
	duty := r.tick()
	if duty != Forget && r.grant.Wake() <= r.now {
		t.Fatalf("the timer would spin")
	}
	if duty != Renew {
		return
	}
	equal(t, "the phase at a renewal", r.grant.Phase(), Live)
	sent, ttl := r.now, r.terms.Lease+r.terms.Grace
	if rapid.IntRange(0, 5).Draw(t, "MaxHold") == 5 {
		ttl /= 2
	}
	r.flying = append(r.flying, func(result protocol.Result) {
		if result.Sent, result.Time = sent, ttl; result.Err == nil && result.Status == protocol.StatusHeld {
			r.expires = max(r.expires, sent.Add(ttl))
		}
		overdue := r.now >= r.grant.Deadline()
		if r.renewed(result) && overdue {
			t.Fatalf("a renewal revived the hold")
		}
	})
}

func (r *run) check(*rapid.T) {
	r.flying = append(r.flying, func(result protocol.Result) { r.checked(result) }) // whoever holds by then
}

func (r *run) reply(t *rapid.T) {
	if len(r.flying) == 0 {
		t.Skip("no call is in flight")
	}
	i, result := rapid.IntRange(0, len(r.flying)-1).Draw(t, "call"), releasedElsewhere(r.remote)
	switch rapid.IntRange(0, 19).Draw(t, "outcome") {
	case 10:
		result = answer(protocol.StatusGone)
	case 11, 12, 13:
		result.Err = errNetwork
	case 14, 15:
		result.RemoteReleases = max(0, r.remote-1) // it was overtaken
	}
	deliver := r.flying[i]
	r.flying = slices.Delete(r.flying, i, i+1)
	deliver(result)
}

func (r *run) pick(t *rapid.T, levels []*level) *level {
	if len(levels) == 0 {
		t.Skip("there is no such level")
	}
	return levels[len(levels)-1-rapid.IntRange(0, len(levels)-1).Draw(t, "level")]
}

func (r *run) enterLevel(t *rapid.T) {
	parent, err := r.live(r.pick(t, r.levels))
	if err != nil {
		return
	}
	r.goroutines++
	l, err := r.enter(parent, 1+r.goroutines, true)
	matches(t, "Enter", err, nil)
	if l.Entered() {
		r.entered(l)
	} else {
		r.waiting = append(r.waiting, l)
	}
}

func (r *run) entered(l *level) {
	h, known := r.holder, r.grant.RemoteReleases()
	r.levels = append(r.levels, l)
	r.flying = append(r.flying, func(result protocol.Result) {
		if result.Err != nil {
			return
		}
		if done, _ := h.at(r.now.Sub(start)).counted(l, result, known); done && (l.ends > 0 || r.now >= h.grant.Deadline()) {
			r.t.Fatalf("a re-entry succeeded without the lock")
		}
	})
}

func (r *run) giveUp(t *rapid.T) {
	l := r.pick(t, r.waiting)
	r.grant.Unqueue(&l.Level)
	r.waiting = slices.DeleteFunc(r.waiting, func(other *level) bool { return other == l })
}

func (r *run) unlockLevel(t *rapid.T) {
	if len(r.levels) == 1 && rapid.IntRange(0, 4).Draw(t, "the only level") < 4 {
		return // or most runs would be over at once
	}
	r.leave(r.pick(t, r.levels))
}

func (r *run) leave(l *level) {
	hadEnded, overdue := l.ends > 0, r.now >= r.grant.Deadline()
	exit := r.unlock(l)
	equal(r.t, "ends of an unlocked level", l.ends, 1)
	equal(r.t, "Unlock ended it", exit.EndedNow, !hadEnded && !overdue)
	if overdue && exit.Err == nil {
		r.t.Fatalf("Unlock hid a loss")
	}
	if h := r.holder; exit.Tell != TellNothing {
		r.flying = append(r.flying, func(result protocol.Result) { _, _ = h.unlocked(exit, result) })
	}
}

// passOn goes on with the next holder, which inherits the lease and the renewals and checks in flight.
func (r *run) passOn(t *rapid.T) {
	old, next, l := r.holder, acquiring(t, r.terms).at(r.now.Sub(start)), r.pick(t, r.levels)
	allowed := old.grant.Followed && r.phase == Live && r.now < old.grant.Deadline() && old.grant.Depth() == 1 && l.Entered()
	exit, passed := old.grant.PassTo(r.now, &l.Level, &next.grant, &next.outer.Level)
	if equal(t, "passed", passed, allowed); !passed {
		equal(t, "the next one's phase", next.grant.Phase(), Acquiring)
		return
	}
	equal(t, "exit", exit, Exit{EndedNow: true, wasTop: true})
	equal(t, "the old phase", old.grant.Phase(), Released)
	equal(t, "fence", next.grant.Fence(), old.grant.Fence()+1)
	equal(t, "deadline", next.grant.Deadline(), old.grant.Deadline())
	equal(t, "Redis is soon told", next.grant.Unnamed() && next.grant.Wake() <= min(old.grant.Wake(), r.now.Add(namingTime)), true)
	if r.wakeWaiters(); len(r.waiting) > 0 || slices.ContainsFunc(r.levels, func(l *level) bool { return l.ends != 1 }) {
		t.Fatalf("a level outlives the hold that was passed on")
	}
	next.grant.Followed = rapid.IntRange(0, 5).Draw(t, "others wait") < 5
	r.holder, r.levels, r.seq = next, []*level{next.outer}, -1
}

func (r *run) rarely(t *rapid.T) {
	switch rapid.IntRange(0, 9).Draw(t, "event") {
	case 0, 1, 2:
		r.grant.Followed = false // its owner is known elsewhere only once it has been opened
		r.remote++
	case 3, 4:
		r.grant.CommitMinHold(r.now)
	case 5:
		r.close()
	case 6:
		r.grant.Lose(ErrForced)
	}
}

// wakeWaiters does what the goroutines that wait for a turn would.
func (r *run) wakeWaiters() {
	r.waiting = slices.DeleteFunc(r.waiting, func(l *level) bool {
		if l.wakes == 0 && (l.Entered() || l.Parent.Cause() != nil) {
			r.t.Fatalf("a level's wait is over, but it was not told")
		}
		if l.Entered() {
			r.entered(l)
		}
		return l.wakes > 0
	})
}

// requireRules leaves the grant alone, so that the next event may be the first to meet the deadline.
func (r *run) requireRules(t *rapid.T) {
	r.wakeWaiters()
	phase := r.grant.Phase()
	if phase != r.phase && !slices.Contains(nextPhases[r.phase], phase) {
		t.Fatalf("the phase went from %d to %d", r.phase, phase)
	}
	if len(r.losses) > 1 || (len(r.losses) == 1) != (phase == Lost) {
		t.Fatalf("in phase %d the losses are %v", phase, r.losses)
	}
	if spare := r.expires.Sub(r.grant.Deadline()); spare <= r.terms.Grace {
		t.Fatalf("the deadline is only %v before the lock may expire", spare)
	}
	if phase == Live && r.grant.Wake() > max(r.now, r.grant.Deadline()) {
		t.Fatalf("the timer would sleep through the deadline")
	}

	depth := 0
	for _, l := range r.levels {
		if l.ends > 1 || l.wakes > 1 || l.ends == 0 && (phase != Live || !l.Entered()) {
			t.Fatalf("in phase %d a level has ended %d times and woken %d times", phase, l.ends, l.wakes)
		}
		if l.Entered() {
			depth++
		}
	}
	seq, count := r.told()
	equal(t, "the count for Redis", count, depth)
	if seq < r.seq || seq == r.seq && count != r.count {
		t.Fatalf("count %d had seq %d, and now count %d has seq %d", r.count, r.seq, count, seq)
	}
	r.phase, r.seq, r.count = phase, seq, count
}

// finish requires that no level is live at the deadline, and that the grant ends once all are unlocked.
func (r *run) finish(t *rapid.T) {
	if rapid.Bool().Draw(t, "run out") {
		r.now = max(r.now, r.grant.Deadline())
		for _, l := range r.levels {
			if _, err := r.live(l); err == nil {
				t.Fatalf("a level is live at the deadline")
			}
		}
		r.requireRules(t)
	}
	for i := 0; i < len(r.levels); i++ { // each Unlock may let another in
		r.leave(r.levels[i])
		r.requireRules(t)
	}
	for _, deliver := range r.flying {
		deliver(answer(protocol.StatusOK))
		r.requireRules(t)
	}
	if r.phase != Released && r.phase != Lost || len(r.waiting) > 0 {
		t.Fatalf("the grant ended in phase %d, with %d waiting", r.phase, len(r.waiting))
	}
}
