package primary

import (
	"fmt"
	"time"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/protocol"
)

const lease = 15 * time.Second

// A server is what a tracker can see of a Redis.
type server struct {
	runID, replID, formerID string
	started                 clock.Instant
	promoted                bool
	record                  string
	replica                 *server // nil if it has none that confirms
}

// A world is one address, the server behind it, and a clock that moves only when told to.
type world struct {
	*server
	now      clock.Instant
	ids      int
	evidence Evidence
}

func newWorld() *world {
	w := &world{now: clock.Instant(1000 * time.Hour), evidence: Evidence{SameServer: true}}
	w.server = w.start("")
	w.pass(time.Hour)
	return w
}

func newTracker() *Tracker { return &Tracker{Settings: Settings{Replicas: Auto, Recovery: Auto}} }

func (w *world) pass(d time.Duration) { w.now = w.now.Add(d) }

func (w *world) newID() string {
	w.ids++
	return fmt.Sprint("id", w.ids)
}

// start returns a new process, whose snapshot has record.
func (w *world) start(record string) *server {
	w.pass(10 * time.Millisecond)
	s := &server{runID: w.newID(), replID: w.newID(), started: w.now, record: record}
	if r, ok := protocol.ParseRecord(record); ok {
		s.formerID = r.ReplID
	}
	return s
}

func (w *world) attachReplica() {
	w.replica = w.start("")
	w.replica.record = w.record
}

func (w *world) promote(replica *server) {
	replica.formerID, replica.replID, replica.promoted = w.replID, w.newID(), true
	w.server = replica
}

func (w *world) store(record string) {
	if w.record = record; w.replica != nil {
		w.replica.record = record
	}
}

func (w *world) confirming() int {
	if w.replica == nil {
		return 0
	}
	return 1
}

// survey does for t what the transport does.
func (w *world) survey(t *Tracker) {
	w.pass(time.Millisecond)
	s := &Survey{Sent: w.now, Answered: w.now, Time: protocol.ServerTime(w.now / 1e6), Record: w.record, Lease: lease}
	s.Info = protocol.Info{
		RunID: w.runID, Uptime: w.now.Sub(w.started).Truncate(time.Second), ReplID: w.replID, FormerID: w.formerID,
		Inherited: w.promoted, Online: w.confirming(), Policy: "noeviction",
	}
	if t.WantsEvidence(w.now) {
		s.Evidence = &w.evidence
	}
	if replicas, _ := t.Probe(s); replicas > 0 {
		s.Probe = Wait{Asked: true, Confirmed: w.confirming()}
	}
	ruling, _ := t.Review(s)
	w.store(ruling.Text)
	if t.Adopt(s, ruling); t.ListensToSentinels(w.now) && t.sentinels.listening == 0 {
		t.Listening(w.now)
	}
}

// ask returns the verdict on a grant to t, after any survey and quiet time that it needs.
func (w *world) ask(t *Tracker) (v Verdict) {
	for range 3 {
		if plan := t.Plan(w.now, lease); plan.SurveyFirst || plan.SurveyDue || t.WantsEvidence(w.now) {
			w.survey(t)
		}
		plan := t.Plan(w.now, lease)
		w.now = max(w.now, plan.QuietUntil).Add(time.Millisecond)
		seen := Seen{Plan: plan, Sent: w.now, Record: w.record, RunID: w.runID}
		if plan.Replicas > 0 {
			seen.Wait = Wait{Asked: true, Confirmed: w.confirming()}
		}
		if v, _ = t.Observe(w.now, seen); v.Outcome != Retry {
			break
		}
	}
	return v
}

func (w *world) grants(t *Tracker) bool {
	v := w.ask(t)
	return v.Outcome == Confirmed && v.Recovering == 0
}

// grantsWithin asks twice a second.
func (w *world) grantsWithin(t *Tracker, limit time.Duration) bool {
	for end := w.now.Add(limit); w.now < end; w.pass(500 * time.Millisecond) {
		if w.grants(t) {
			return true
		}
	}
	return false
}
