package primary

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/errs"
	"github.com/reentrant/reentrant/internal/protocol"
)

// A grant counts once every replica that is in step has confirmed it. One is not enough: in a planned
// failover the others go on confirming grants that the promoted one lacks. A replica is in step from
// when it first confirms a write.
//
// A replica that stops confirming may have died, or may have taken over. The primary goes on without
// it only after replicaGrace, and only while there is fresh evidence that it has not been replaced.

const (
	replicaGrace     = 5 * time.Second
	evidenceLifetime = 3 * time.Second
	missingMemory    = 10 * time.Minute // after this long, a missing replica counts as removed for good
	anyNumber        = 99               // more replicas than there are, so that WAIT counts them all
)

// replicas is what this client has seen of the primary's replicas.
type replicas struct {
	online       int
	left         clock.Instant // when fewer were online than before
	needsReplica bool          // Redis 6.2 does not apply min-replicas-to-write to scripts, so the client does
	waitRefused  bool          // so its grants cannot be confirmed
	shortSince   clock.Instant // when a write was first confirmed by too few; 0 if the last one was by enough
	doubt        error         // why the last evidence was not enough
}

func (p *replicas) adopt(s *Survey, r *protocol.Record) {
	if s.Info.Online < p.online {
		p.left = s.Sent
	}
	p.online, p.needsReplica = s.Info.Online, s.Info.NeedsReplica
	p.waitRefused = p.waitRefused || s.Probe.Refused
	switch {
	case p.waitRefused, r.ShortSince == 0 && s.Sent > p.shortSince && s.Probe.Asked:
		p.shortSince = 0
	case r.ShortSince != 0 && p.shortSince == 0:
		p.shortSince = s.Sent
	}
}

func (t *Tracker) needed() int {
	switch {
	case t.Replicas != Auto:
		return t.Replicas
	case t.replicas.waitRefused:
		return 0
	case t.replicas.needsReplica:
		return max(1, t.record.Replicas)
	}
	return t.record.Replicas
}

// counts reports whether this client is one that keeps the record's count of replicas.
func (t *Tracker) counts() bool { return t.Replicas == Auto && !t.replicas.waitRefused }

// Watchful reports whether the server must be surveyed even while the client is idle. Otherwise the
// grace for a replica that died long ago would begin with the next caller.
func (t *Tracker) Watchful() bool {
	return t.counts() && t.record.Replicas+t.record.Missing+t.replicas.online > 0
}

// judgeReplicas decides whether enough replicas have a round trip's writes.
func (t *Tracker) judgeReplicas(s Seen) Verdict {
	if s.Refused && t.Replicas == Auto {
		t.replicas.waitRefused, t.stale = true, true // the record must say so before a grant counts
		return Verdict{Outcome: Retry, Err: errServerChanged}
	}
	needed := t.needed()
	v := Verdict{Outcome: Unconfirmed, Replicated: needed > 0 || t.counts() && t.record.Missing > 0}
	switch {
	case !s.Asked && s.Plan.Replicas > 0: // nothing in the round trip needed confirming
		v.Outcome = Confirmed
		return v
	case s.Err != nil:
		v.Err, v.Lasting = fmt.Errorf("%w: WAIT: %w", errs.ErrNotReplicated, s.Err), s.Refused
		return v
	case t.mayBeFormerPrimary(s.Sent):
		v.Err, v.Replicated = errJustStarted, true
	case s.Confirmed < needed && needed > s.Plan.Replicas:
		return Verdict{Outcome: Retry, Err: errServerChanged}
	case s.Confirmed < needed:
		v.Err = errs.Unconfirmed(s.Confirmed, needed)
		if t.counts() && t.replicas.shortSince == 0 {
			t.replicas.shortSince = s.Sent
		}
	case t.counts() && t.record.Missing > 0 && s.Sent.Sub(t.local(t.record.Vouched)) > evidenceLifetime:
		v.Err = fmt.Errorf("%w: a replica is missing", errs.ErrNotReplicated)
	default:
		v.Outcome = Confirmed
		return v
	}
	if t.replicas.doubt != nil {
		v.Err = fmt.Errorf("%w, and the primary may have been replaced: %w", v.Err, t.replicas.doubt)
	} else if t.counts() && t.counted == 0 && (t.record.Replicas+t.record.Missing > 0 || t.mayBeFormerPrimary(s.Sent)) {
		// The trouble began before this client came. A short-lived program must be able to see that out.
		v.Outcome = Retry
	}
	return v
}

// Probe returns how many replicas a survey should wait for after a write of its own, or 0 if it need
// not write. s has everything but its Probe. The result is false if the server has no record yet.
func (t *Tracker) Probe(s *Survey) (replicas int, known bool) {
	r, found := protocol.ParseRecord(s.Record)
	switch {
	case !t.counts():
	case t.record.Created != 0 && (r.Created != t.record.Created || s.Info.RunID != t.runID):
		// Reporting the change comes first, because the quiet time is short.
	case s.Info.RunID == "":
		replicas = anyNumber
	case s.Info.Online != r.Replicas || r.ShortSince != 0 || t.replicas.shortSince != 0:
		replicas = max(s.Info.Online, r.Replicas, t.needed())
	}
	return replicas, found
}

// WantsEvidence reports whether a survey should gather evidence that the primary has not been replaced.
func (t *Tracker) WantsEvidence(now clock.Instant) bool {
	if !t.counts() {
		// Its grants do not depend on the evidence. But a new connection may show that the address has
		// moved, and the client must then follow it to put its locks back.
		return now.Sub(t.replicas.left) < missingMemory && now.Sub(t.surveyed) >= SurveyInterval
	}
	stale := t.record.Missing > 0 && now.Sub(t.local(t.record.Vouched)) > SurveyInterval*9/10
	return stale || t.replicas.shortSince != 0
}

func (t *Tracker) reviewReplicas(s *Survey, r *protocol.Record) {
	if fixed := t.Replicas; !t.counts() || s.Probe.Refused {
		if r.Confirmers = max(r.Confirmers, protocol.AllClients); fixed <= 0 || fixed < s.Info.Online {
			r.Confirmers = protocol.NotAllClients
		}
		return
	}
	vouched := t.vouch(s, r)
	if s.Probe.Asked && s.Probe.Err == nil {
		t.recount(s, r, vouched)
	}
	if r.Replicas > 0 {
		r.Confirmers = max(r.Confirmers, protocol.AllClients)
	}
	switch {
	case r.Missing == 0 && r.ShortSince == 0:
		t.replicas.doubt = nil
		t.sentinels.note(s, r)
	case r.Missing > 0 && vouched && s.Time.Sub(r.Dropped) > missingMemory:
		r.Missing = 0
	case r.Missing > 0 && vouched:
		r.Vouched = s.Time
	}
}

// recount takes in how many replicas confirmed the probe.
func (t *Tracker) recount(s *Survey, r *protocol.Record, vouched bool) {
	switch confirmed := s.Probe.Confirmed; {
	case confirmed >= r.Replicas:
		r.Missing = max(0, r.Missing-(confirmed-r.Replicas))
		r.Replicas, r.ShortSince = confirmed, 0
	case s.Brief && s.Info.RunID == "" && t.surveyed != 0: // a slow replica would always look absent
	case r.ShortSince == 0, t.replicas.shortSince == 0 && r.Syncs != s.Info.Syncs:
		// The second case is a replica that came back while nobody looked, and has now left again.
		since := cmp.Or(t.replicas.shortSince, s.Answered)
		r.ShortSince, r.Syncs = s.Time.Add(min(0, since.Sub(s.Answered))), s.Info.Syncs
	case vouched && !s.Brief && s.Time.Sub(r.ShortSince) >= replicaGrace:
		r.Missing += r.Replicas - confirmed
		r.Replicas, r.ShortSince, r.Dropped = confirmed, 0, s.Time
		if confirmed == 0 && r.Confirmers == protocol.AllClients {
			r.Confirmers = protocol.NoneYet
		}
	}
}

// Evidence is what a client found when it looked for signs that the primary has been replaced.
type Evidence struct {
	Err        error // it could not look
	SameServer bool  // a new connection reached the server that was surveyed
	// In a Cluster: how many primaries there are, and how many of them hear and name this one.
	Primaries, Agreeing int
}

var errMoved = errors.New("a new connection reaches another server")

// vouch reports whether s has evidence that the primary has not been replaced.
func (t *Tracker) vouch(s *Survey, r *protocol.Record) bool {
	e, doubt := s.Evidence, &t.replicas.doubt
	switch {
	case e == nil:
		return false
	case e.Err != nil:
		*doubt = e.Err
	case !e.SameServer:
		*doubt = errMoved
	case t.Cluster && 2*e.Agreeing <= e.Primaries:
		*doubt = fmt.Errorf("%d of the cluster's %d primaries hear it and name it", e.Agreeing, e.Primaries)
	case t.Cluster:
		*doubt = nil
	default:
		var heard bool
		heard, *doubt = t.sentinels.vouch(s, r, t.Sentinel)
		return heard
	}
	return *doubt == nil
}
