package primary

import (
	"cmp"
	"errors"
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/reentrant/reentrant/internal/clock"
)

func TestWhichEventsAreFollowedByARecovery(t *testing.T) {
	alone := func(w *world, tracker *Tracker) *server {
		replica := w.replica
		w.replica = nil
		w.grantsWithin(tracker, time.Minute)
		return replica
	}
	for name, c := range map[string]struct {
		event                func(*world, *Tracker)
		withMemory, newcomer bool // whether such a client finds a recovery, if it is the first to look
	}{
		"nothing":       {func(*world, *Tracker) {}, false, false},
		"flush":         {func(w *world, _ *Tracker) { w.store("") }, false, false},
		"empty restart": {func(w *world, _ *Tracker) { w.server = w.start("") }, true, false},
		"snapshot":      {func(w *world, _ *Tracker) { w.server = w.start(w.record); w.attachReplica() }, true, true},
		"promotion":     {func(w *world, _ *Tracker) { w.promote(w.replica) }, false, false},
		"promotion of a replica that was given up": {func(w *world, tracker *Tracker) { w.promote(alone(w, tracker)) }, true, false},
		"promotion after the primary came back for a moment": {func(w *world, tracker *Tracker) {
			old := w.server
			w.server = w.start("")
			w.ask(tracker)
			w.server = old
			w.promote(w.replica)
		}, false, false},
	} {
		for _, cluster := range []bool{false, true} {
			for remembers, want := range map[bool]bool{true: c.withMemory, false: c.newcomer} {
				w, tracker := newWorld(), newTracker()
				tracker.Cluster, w.evidence.Primaries, w.evidence.Agreeing = cluster, 3, 2
				w.attachReplica()
				w.pass(time.Hour)
				w.ask(tracker)
				if c.event(w, tracker); !remembers {
					tracker = &Tracker{Settings: tracker.Settings}
				}
				w.survey(tracker)
				if left := tracker.recoveredAt().Sub(w.now); left > lease-time.Second != want || left > lease {
					t.Errorf("%s, cluster %v, memory %v: %v of a recovery is left", name, cluster, remembers, max(0, left))
				}
			}
		}
	}
}

// The Sentinels do not all learn of a promotion at once, so a client can be sent to the former primary.
func TestAFormerPrimaryThatComesBackConfirmsNothingAndCostsNothing(t *testing.T) {
	for name, c := range map[string]struct{ snapshot, newcomer bool }{
		"empty": {}, "from a snapshot": {snapshot: true}, "empty, and a new client": {newcomer: true},
	} {
		w, tracker := newWorld(), newTracker()
		tracker.Sentinel = true
		w.attachReplica()
		w.pass(time.Hour)
		w.ask(tracker)
		former := w.start(map[bool]string{true: w.record}[c.snapshot])
		w.promote(w.replica)
		promoted := w.server
		if w.ask(tracker); c.newcomer {
			tracker = &Tracker{Settings: tracker.Settings}
		}

		w.server = former
		for range 4 {
			if w.pass(time.Second); w.ask(tracker).Outcome == Confirmed {
				t.Errorf("%s: a write counts on the former primary", name)
			}
		}
		w.server = promoted
		if !w.grants(tracker) {
			t.Errorf("%s: the new primary grants nothing: %s", name, w.record)
		}
	}
}

func TestANewPrimaryUnderSentinelGrantsOnceItHasAReplicaOrHasWaited(t *testing.T) {
	for withReplica, limit := range map[bool]time.Duration{true: time.Millisecond, false: replicaGrace + 2*time.Second} {
		w, tracker := newWorld(), newTracker()
		if tracker.Sentinel, w.server = true, w.start(""); withReplica {
			w.attachReplica()
		}
		if !w.grantsWithin(tracker, limit) {
			t.Errorf("replica %v: no grant within %v", withReplica, limit)
		}
	}
}

func TestARoundTripIsNotJudgedByAnotherPrimarysRecord(t *testing.T) {
	w, tracker, other := newWorld(), newTracker(), newTracker()
	w.ask(other)
	w.server = w.start("")
	w.attachReplica()
	w.ask(tracker)
	seen := Seen{Plan: tracker.Plan(w.now, lease), Sent: w.now, Record: w.record, RunID: w.runID, Wait: Wait{Asked: true}}
	tracker.Succeed(other)
	if v, _ := tracker.Observe(w.now, seen); v.Outcome == Confirmed {
		t.Error("a write that the replica did not confirm counts")
	}
}

func TestAPrimaryGoesOnAloneOnlyOnEvidence(t *testing.T) {
	const here, there = "10.0.0.1", "10.0.0.2"
	same := Evidence{SameServer: true}
	for name, c := range map[string]struct {
		evidence      Evidence
		before, after []string // the primary that each Sentinel names
		want          bool
	}{
		"the same server":       {evidence: same, want: true},
		"another server":        {},
		"no new connection":     {evidence: Evidence{Err: errors.New("refused")}},
		"most primaries":        {evidence: Evidence{SameServer: true, Primaries: 3, Agreeing: 2}, want: true},
		"half of the primaries": {evidence: Evidence{SameServer: true, Primaries: 4, Agreeing: 2}},
		"most Sentinels":        {same, []string{here, here, here}, []string{here, here}, true},
		"one Sentinel":          {same, []string{here, here, here}, []string{here}, false},
		"no Sentinel":           {same, []string{here, here, here}, nil, false},
		"Sentinels that differ": {same, []string{here, here, here}, []string{here, here, there}, false},
		"another primary":       {same, []string{here, here, here}, []string{there, there, there}, false},
		"a lasting new address": {same, []string{there, there, there}, []string{there, there}, true},
	} {
		w, tracker := newWorld(), newTracker()
		w.evidence, tracker.Cluster = c.evidence, c.evidence.Primaries > 0
		w.attachReplica()
		w.ask(tracker)
		run := func(seconds int, named []string) (grants bool) {
			for range 2 * seconds {
				w.pass(500 * time.Millisecond)
				for id, primary := range named {
					tracker.Hello(w.now, fmt.Sprintf("ip,1,%d,0,locks,%s,6379,0", id, primary))
				}
				grants = w.grants(tracker) || grants
			}
			return grants
		}
		run(5, []string{here, here, here}[:len(c.before)])
		run(70, c.before)
		w.replica = nil
		if run(4, c.after) {
			t.Errorf("%s: a grant within the replica's grace", name)
		}
		if got := run(3, c.after); got != c.want {
			t.Errorf("%s: grants %v, want %v", name, got, c.want)
		}
		w.evidence.SameServer = false
		if run(3, c.after); run(60, c.after) {
			t.Errorf("%s: a grant on stale evidence", name)
		}
	}
}

// One client holds a lock and looks at the server after each event, as its heartbeat would. No client's
// grant may count while that lock can be live on a server that lacks it, and all get going again.
func TestNoGrantCountsWhileAForgottenLockMayBeLive(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w, holder, others := newWorld(), newTracker(), []*Tracker{newTracker(), newTracker()}
		w.ask(holder)
		var snapshot string
		var spare *server // a replica that was cut off
		var unsafeUntil, renewed clock.Instant
		has := map[*server]clock.Instant{} // the last renewal that each has
		replaced := func() {
			if has[w.server] < renewed {
				unsafeUntil = max(unsafeUntil, renewed.Add(lease-10*time.Millisecond))
			}
			has[w.server], spare = renewed, nil
			w.ask(holder)
		}
		t.Repeat(map[string]func(*rapid.T){
			"time passes": func(t *rapid.T) {
				w.pass(rapid.SampledFrom([]time.Duration{time.Millisecond, time.Second, 6 * time.Second, time.Hour}).Draw(t, "time"))
			},
			"renewal": func(*rapid.T) {
				if w.ask(holder).Outcome == Confirmed {
					renewed, has[w.server], has[w.replica] = w.now, w.now, w.now
				}
			},
			"rival": func(t *rapid.T) {
				if w.grants(rapid.SampledFrom(others).Draw(t, "client")) && w.now < unsafeUntil {
					t.Fatalf("a grant %v too early: %s", unsafeUntil.Sub(w.now), w.record)
				}
			},
			"new client": func(*rapid.T) { others[0] = newTracker() },
			"snapshot":   func(*rapid.T) { snapshot = w.record },
			"flush":      func(*rapid.T) { w.store(""); w.ask(holder) },
			"restart": func(t *rapid.T) {
				w.server = w.start(rapid.SampledFrom([]string{"", snapshot}).Draw(t, "from"))
				replaced()
			},
			"replica joins": func(t *rapid.T) {
				if w.replica != nil || spare != nil {
					t.Skip()
				}
				w.attachReplica()
				has[w.replica] = renewed
			},
			"replica is cut off": func(t *rapid.T) {
				if w.replica == nil {
					t.Skip()
				}
				spare, w.replica = w.replica, nil
			},
			"promotion": func(t *rapid.T) {
				if w.replica == nil && spare == nil {
					t.Skip()
				}
				w.promote(cmp.Or(w.replica, spare))
				replaced()
			},
		})
		for _, tracker := range append(others, holder) {
			if !w.grantsWithin(tracker, lease+replicaGrace+2*time.Second) {
				t.Fatalf("no grant, because %v: %s", w.ask(tracker).Err, w.record)
			}
		}
	})
}
