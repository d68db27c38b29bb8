package primary

import (
	"time"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/protocol"
)

// A server that may have forgotten grants recovers as an NFS server does. For one lease it grants
// nothing. In that time each holder either puts its lock back or runs out of lease.
//
// A server with no record may be new, flushed or restarted, and a new client cannot tell which. So
// whoever creates the record raises an alarm, and nothing is granted for protocol.QuietTime. That is
// long enough for a holder to find its lock gone, or to report that it knew another server.

const longestRecovery = time.Minute

// leaseOf returns how long it takes to outlast the holds that r knows of.
func leaseOf(r *protocol.Record) time.Duration {
	return min(longestRecovery, time.Duration(r.LeaseMillis)*time.Millisecond)
}

func (t *Tracker) quietUntil() clock.Instant {
	if t.Recovery == 0 || t.record.Created == 0 {
		return 0
	}
	return t.local(t.record.Created.Add(protocol.QuietTime))
}

func (t *Tracker) recoveredAt() clock.Instant {
	length := t.Recovery
	if length == Auto {
		length = leaseOf(&t.record)
	}
	if length == 0 || t.record.Forgot == 0 {
		return 0
	}
	return t.local(t.record.Forgot).Add(length)
}

// reviewIdentity makes r describe the server that s saw, and sets r.Forgot if that may lack grants.
func (t *Tracker) reviewIdentity(s *Survey, r *protocol.Record, found bool) {
	info := &s.Info
	started := s.Time // the latest that it can have been
	if info.RunID != "" {
		started = min(s.Time, s.Time.Add(time.Second-info.Uptime))
	}
	switch {
	case !found:
		// The quiet time counts from the alarm, which comes after the probe.
		*r = protocol.Record{Created: s.Time.Add(s.ProbeTook), Since: started}
	case info.RunID == "" || r.RunID == "" || info.RunID == r.RunID:
	default:
		t.succeed(s, r, started)
	}
	if info.RunID != "" {
		r.RunID, r.ReplID = info.RunID, info.ReplID
	}
	t.reportMemory(s, r)

	// A clock that has gone back must not stop the service.
	for _, at := range []*protocol.ServerTime{&r.Created, &r.Since, &r.Forgot, &r.ShortSince, &r.Dropped, &r.Vouched, &r.Relented} {
		if at.Sub(s.Time) > time.Second+s.ProbeTook {
			*at = s.Time
		}
	}
}

// succeed rewrites a record that came from another server, by replication or in a snapshot.
func (t *Tracker) succeed(s *Survey, r *protocol.Record, started protocol.ServerTime) {
	// A primary that comes back from a snapshot also continues the old replication id. But only a
	// replica has a backlog from before the change, or was running when the record was written.
	older := started < r.Written
	promoted := s.Info.FormerID == r.ReplID && (s.Info.Inherited || older)

	r.Generation++
	r.Promoted, r.Since, r.ShortSince, r.Vouched = promoted, started, 0, 0
	if promoted || older && !t.Cluster { // in a Cluster the record may just have moved with its slot
		r.Since = s.Time
	}
	if !promoted || !confirmed(r) {
		r.Forgot = max(r.Forgot, r.Since)
	}
	if promoted {
		// A restarted primary still expects its replicas, since one of them may have replaced it.
		r.Replicas, r.Missing, r.Confirmers, r.Address = 0, 0, protocol.NoneYet, ""
	}
}

// confirmed reports whether every replica has had every grant.
func confirmed(r *protocol.Record) bool { return r.Confirmers == protocol.AllClients && r.Missing == 0 }

// tookOver reports whether r is of a replica that had every grant of the primary that old describes.
func tookOver(r, old *protocol.Record) bool {
	return r.Created == old.Created && r.Generation > old.Generation && r.Promoted && confirmed(old)
}

// continues reports whether r is old, or a later version of it on the same server.
func continues(r, old *protocol.Record) bool {
	return r.Created == old.Created && r.RunID == old.RunID && r.Generation == old.Generation && r.Version >= old.Version
}

// reportMemory adds to r what this client knows and the record may not.
func (t *Tracker) reportMemory(s *Survey, r *protocol.Record) {
	known := &t.record
	sameRecord := r.Created == known.Created
	switch {
	case known.Created == 0:
		return
	case s.Info.RunID != "" && s.Info.RunID == known.RunID:
		if !sameRecord { // it was flushed
			r.Since = min(r.Since, known.Since)
			r.Forgot = max(r.Forgot, known.Forgot)
			inheritReplicas(r, known)
		}
		return
	case sameRecord && r.Generation == known.Generation && (r.Version >= known.Version || s.Sent <= t.learned):
		return // as far as a client that may not read INFO can tell, nothing has happened
	case tookOver(r, known):
		return
	case r.Promoted && (confirmed(known) || t.mayBeFormerPrimary(t.learned)) &&
		(t.used.Created == 0 || tookOver(r, &t.used) || continues(r, &t.used)):
		return // a replaced primary came back for a moment, and could confirm nothing
	}

	// This is another server, and it may lack what was granted up to the last round trip that counted.
	r.Forgot = max(r.Forgot, r.Since)
	// In a Cluster, a server that was not the known one's replica has only been given the record's slot.
	if t.counted != 0 && (!t.Cluster || s.Info.FormerID == known.ReplID) {
		r.Forgot = max(r.Forgot, s.Time.Add(t.counted.Sub(s.Answered)))
	}
	if !r.Promoted {
		inheritReplicas(r, known)
	}
}

func inheritReplicas(r, from *protocol.Record) {
	r.Replicas, r.Missing, r.Dropped = max(r.Replicas, from.Replicas), max(r.Missing, from.Missing), max(r.Dropped, from.Dropped)
	if !r.Listened {
		r.Listened, r.Sentinels, r.Address = from.Listened, from.Sentinels, from.Address
	}
}
