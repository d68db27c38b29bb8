// Package primary decides whether a server's grants count. It has no clock, network, goroutine or
// mutex. The caller passes the time in, does the I/O, and makes one call at a time.
//
// Two things can make a grant worthless. The server may have forgotten an earlier grant, which
// recovery.go deals with. Or a replica that lacks this grant may take over, which replicas.go deals
// with. Both rest on a [protocol.Record] that is stored on the primary, so that all clients agree.
//
// Each round trip that may grant also reads the record and the server's identity: see [Tracker.Plan]
// and [Tracker.Observe]. When those have changed, and otherwise once a second, the client surveys the
// server and brings the record up to date: see [Tracker.Review] and [Tracker.Adopt].
package primary

import (
	"fmt"
	"time"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/errs"
	"github.com/reentrant/reentrant/internal/protocol"
)

// SurveyInterval is how often a server that is in use, or has replicas, is surveyed.
const SurveyInterval = time.Second

// Auto stands for a number in Settings, and lets the tracker work it out.
const Auto = -1

// Settings are what the client knows beforehand.
type Settings struct {
	Replicas int           // how many must confirm, or Auto
	Recovery time.Duration // how long a recovery lasts, or Auto
	Cluster  bool          // the primary is part of a Redis Cluster
	Sentinel bool          // the client may have found it through Sentinels
}

// memory is what a client knows of the server that it last used.
type memory struct {
	record  protocol.Record // zero before the first survey
	used    protocol.Record // as it was when a write last counted; zero if none has
	learned clock.Instant   // when record was taken in
	counted clock.Instant   // when a round trip last counted

	// The server's clock read serverTime no later than localTime.
	serverTime protocol.ServerTime
	localTime  clock.Instant
}

// A Tracker follows one primary for one client.
type Tracker struct {
	Settings
	memory

	text     string        // the record as it is stored
	runID    string        // what this client saw in INFO; empty if it may not look
	surveyed clock.Instant // when the last survey was sent
	stale    bool          // the next round trip may reach another server, so a survey comes first

	replicas  replicas
	sentinels sentinels
}

// local converts a server's time. It may be late by a round trip, and is never early.
func (t *Tracker) local(at protocol.ServerTime) clock.Instant {
	return t.localTime.Add(at.Sub(t.serverTime))
}

// Succeed takes over the memory of the tracker of a primary that this one may have replaced.
func (t *Tracker) Succeed(former *Tracker) { t.memory, t.text, t.stale = former.memory, "", true }

// Distrust notes that a round trip failed, so that the next one may reach another server.
func (t *Tracker) Distrust() { t.stale = true }

// A Plan is what a round trip must include.
type Plan struct {
	SurveyFirst bool          // nothing can count until there has been a survey
	SurveyDue   bool          // one should follow in the background
	Identify    bool          // ask for the server's run id
	Replicas    int           // how many to wait for
	Short       bool          // they have lately failed to confirm
	QuietUntil  clock.Instant // no acquisition may be sent before this
	RecoveredAt clock.Instant // nothing may be granted before this
	Eviction    protocol.Eviction
}

// Plan returns what a round trip that is sent now must include. lease is the longest that the client
// uses. The record must have that before it is granted, or a recovery would end too soon.
func (t *Tracker) Plan(now clock.Instant, lease time.Duration) Plan {
	return Plan{
		SurveyFirst: t.stale || t.text == "" || min(lease, longestRecovery).Milliseconds() > t.record.LeaseMillis,
		SurveyDue:   now.Sub(t.surveyed) >= SurveyInterval || t.replicas.shortSince != 0,
		Identify:    t.runID != "",
		Replicas:    t.needed(),
		Short:       t.replicas.shortSince != 0,
		QuietUntil:  t.quietUntil(),
		RecoveredAt: t.recoveredAt(),
		Eviction:    t.record.Eviction,
	}
}

// Seen is what a round trip found after its script calls had run.
type Seen struct {
	Plan   Plan
	Sent   clock.Instant
	Record string // empty if there is none
	RunID  string
	Wait
}

// Wait is the result of a WAIT.
type Wait struct {
	Asked     bool
	Confirmed int
	Err       error
	Refused   bool // Err says that this client may never WAIT
}

// An Outcome is what a round trip's grants, renewals and news of a loss are worth.
type Outcome uint8

// The outcomes.
const (
	Confirmed   Outcome = iota
	Retry               // the server has changed, or is being looked into; ask again
	Unconfirmed         // the replicas may lack them
)

// A Verdict is the judgement of one round trip.
type Verdict struct {
	Outcome    Outcome
	Err        error         // the reason, unless the outcome is Confirmed
	Lasting    bool          // Err will not pass
	Replicated bool          // grants need a replica's confirmation
	Flushed    bool          // the known server has lost its record, so a lock that it lacks is gone for good
	Recovering time.Duration // if positive, the time that was left of a recovery: no grant counts
	Epoch      int64         // changes whenever the server may have forgotten grants
}

var errServerChanged = fmt.Errorf("%w: the server has changed", errs.ErrNotReplicated)

// Observe judges a round trip. The news is for the whole client.
func (t *Tracker) Observe(now clock.Instant, s Seen) (v Verdict, news News) {
	changed := Verdict{Outcome: Retry, Err: errServerChanged}
	if s.Plan.Identify != (t.runID != "") || s.RunID != t.runID {
		t.stale = t.stale || s.Sent > t.surveyed
		return changed, news
	}
	if s.Record != t.text {
		// Another client has written. If it wrote of the same server, a survey would add nothing.
		r, ok := protocol.ParseRecord(s.Record)
		switch same := ok && r.Created == t.record.Created && r.RunID == t.record.RunID; {
		case same && r.Version > t.record.Version:
			news = t.learn(now, r, s.Record)
		case same && s.Sent <= t.learned: // this round trip was overtaken by a later one
		default:
			t.stale = t.stale || s.Sent > t.surveyed
			changed.Flushed = s.RunID != "" && s.RunID == t.record.RunID && r.Created != t.record.Created &&
				(!ok || r.RunID == s.RunID) && s.Sent > t.learned && s.Sent >= t.recoveredAt()
			return changed, news
		}
	}
	if s.Plan.QuietUntil < t.quietUntil() && s.Sent < t.quietUntil() || s.Plan.Eviction != t.record.Eviction {
		return changed, news
	}
	if v = t.judgeReplicas(s); v.Outcome == Confirmed {
		if t.counted = max(t.counted, s.Sent); s.Asked || s.Plan.Replicas == 0 {
			t.used = t.record
		}
	}
	v.Recovering, v.Epoch = max(0, t.recoveredAt().Sub(s.Sent)), int64(t.record.Forgot)
	return v, news
}

// A Survey is a fresh look at the server.
type Survey struct {
	Sent, Answered clock.Instant
	Time           protocol.ServerTime
	Info           protocol.Info
	Record         string        // empty if there is none
	Lease          time.Duration // the longest that this client has used
	Probe          Wait          // for a write, as Tracker.Probe asked
	ProbeTook      time.Duration
	Brief          bool      // the probe was too short for a slow replica
	Evidence       *Evidence // if Tracker.WantsEvidence asked for it
}

// A Ruling is what the record should say after a survey.
type Ruling struct {
	Text  string // must replace the survey's record, if it differs, before Adopt
	Alarm bool   // grants may have been forgotten, so every holder must be told to look

	record protocol.Record
}

// Review returns what the record should say. It returns false if a later survey has overtaken s.
func (t *Tracker) Review(s *Survey) (Ruling, bool) {
	if s.Sent < t.surveyed {
		return Ruling{}, false
	}
	stored, found := protocol.ParseRecord(s.Record)
	// In a Cluster, another primary's record can arrive with its slot.
	sameServer := s.Info.RunID != "" && s.Info.RunID == t.runID
	if t.Cluster && sameServer && stored.RunID != t.runID && stored.ReplID != s.Info.FormerID {
		found = false
	}
	r := stored
	t.reviewIdentity(s, &r, found)
	t.reviewReplicas(s, &r)
	r.LeaseMillis = max(r.LeaseMillis, t.record.LeaseMillis, s.Lease.Milliseconds())
	if s.Info.Policy != "" || r.RunID == "" {
		reviewEviction(s, &r)
	}
	if r == stored {
		return Ruling{Text: s.Record, record: r}, true
	}
	r.Version, r.Written = r.Version+1, s.Time
	return Ruling{Text: r.String(), Alarm: !found || r.Forgot != stored.Forgot, record: r}, true
}

// reviewEviction takes in a milder policy only after a lease. Until then a lock that has been evicted
// may be in the ledger alone.
func reviewEviction(s *Survey, r *protocol.Record) {
	switch {
	case s.Info.Eviction >= r.Eviction, r.Relented != 0 && s.Time.Sub(r.Relented) > leaseOf(r):
		r.Eviction, r.Relented = s.Info.Eviction, 0
	case r.Relented == 0:
		r.Relented = s.Time
	}
}

// News is what a client must act on after it has learned something of a server.
type News struct {
	Replaced bool          // this is another server, so old connections may lead to the former one
	Doubt    bool          // the client's holds may no longer be in Redis
	Recovery time.Duration // if positive, a recovery has begun and has this long to go
}

// Adopt takes in a ruling that is now stored.
func (t *Tracker) Adopt(s *Survey, ruling Ruling) (news News) {
	if s.Sent < t.surveyed {
		return news
	}
	replaced := t.surveyed != 0 && s.Info.RunID != t.runID
	if replaced {
		t.replicas, t.sentinels = replicas{}, sentinels{}
	}
	t.runID, t.surveyed, t.stale = s.Info.RunID, s.Sent, false
	t.serverTime, t.localTime = s.Time, s.Answered
	t.replicas.adopt(s, &ruling.record)
	// A round trip may have brought a later version meanwhile.
	if r := &ruling.record; replaced || s.Sent > t.learned || r.Created != t.record.Created || r.Version >= t.record.Version {
		news = t.learn(s.Answered, *r, ruling.Text)
	}
	news.Replaced = replaced
	return news
}

func (t *Tracker) learn(now clock.Instant, r protocol.Record, text string) (news News) {
	old := t.record
	t.record, t.text, t.learned = r, text, now
	sameServer := r.RunID == old.RunID && r.Created == old.Created
	news.Doubt = old.Created != 0 && (!sameServer || r.Forgot != old.Forgot || r.Eviction != old.Eviction)
	if !sameServer || old.Forgot < r.Since {
		news.Recovery = max(0, t.recoveredAt().Sub(now))
	}
	return news
}
