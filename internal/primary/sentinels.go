package primary

import (
	"fmt"
	"maps"
	"time"

	"github.com/reentrant/reentrant/internal/clock"
	"github.com/reentrant/reentrant/internal/errs"
	"github.com/reentrant/reentrant/internal/protocol"
)

const (
	helloWindow    = 2500 * time.Millisecond // every Sentinel that can reach the server is heard in this time
	sentinelMemory = time.Minute             // a silence or a new address that lasts this long is for good
	usualSentinels = 3                       // assumed if some are heard, but nobody has counted them
)

// sentinels is what this client has heard from the Sentinels that watch the primary.
type sentinels struct {
	listening clock.Instant // since when; 0 if it is not
	refusal   error         // why it may not listen
	hellos    map[string]hello
	allHeard  clock.Instant // when it last heard as many as the record has
	named     clock.Instant // when they last used the address that the record has
}

type hello struct {
	at      clock.Instant
	primary string
}

var errJustStarted = fmt.Errorf("%w: the server has just started with no replica, so the Sentinels may have replaced it", errs.ErrNotReplicated)

// mayBeFormerPrimary reports whether the server is empty, alone and only seconds old. A crashed primary that
// comes back looks like that, and a Sentinel that has yet to hear of the failover still names it.
func (t *Tracker) mayBeFormerPrimary(now clock.Instant) bool {
	r := &t.record
	return t.Sentinel && t.Recovery != 0 && t.counts() && r.RunID != "" && r.Generation == 0 && r.Replicas == 0 &&
		now.Sub(t.local(r.Since)) < replicaGrace
}

// ListensToSentinels reports whether the client should be subscribed to the Sentinels' hellos. After a
// refusal it tries again only when it needs them.
func (t *Tracker) ListensToSentinels(now clock.Instant) bool {
	return t.Watchful() && !t.Cluster && (t.sentinels.refusal == nil || t.WantsEvidence(now))
}

// Listening notes that the subscription to hellos works.
func (t *Tracker) Listening(now clock.Instant) {
	w := &t.sentinels
	w.listening, w.allHeard, w.named, w.refusal = now, now, now, nil
}

// NotListening notes that the subscription has ended. refusal is nil unless it is not allowed.
func (t *Tracker) NotListening(refusal error) {
	if t.sentinels.listening = 0; refusal != nil {
		t.sentinels.refusal = refusal
	}
}

// Hello takes in a message from the subscription.
func (t *Tracker) Hello(now clock.Instant, payload string) {
	if id, primary, ok := protocol.ParseHello(payload); ok {
		if t.sentinels.hellos == nil {
			t.sentinels.hellos = map[string]hello{}
		}
		t.sentinels.hellos[id] = hello{now, primary}
	}
}

// heard returns how many Sentinels were heard lately, and the primary that they name if they agree.
// complete is false if the client has not listened for long enough to have heard all.
func (w *sentinels) heard(now clock.Instant) (count int, primary string, complete bool) {
	maps.DeleteFunc(w.hellos, func(_ string, h hello) bool { return now.Sub(h.at) > helloWindow })
	agreed := true
	for _, h := range w.hellos {
		agreed = agreed && (count == 0 || h.primary == primary)
		count, primary = count+1, h.primary
	}
	if !agreed {
		primary = ""
	}
	return count, primary, w.listening != 0 && now.Sub(w.listening) >= helloWindow
}

// note records the Sentinels. It is for when all replicas confirm, so that there is no partition.
func (w *sentinels) note(s *Survey, r *protocol.Record) {
	count, primary, complete := w.heard(s.Answered)
	if !complete || r.Replicas == 0 {
		return
	}
	if count >= r.Sentinels || s.Answered.Sub(w.allHeard) > sentinelMemory {
		r.Listened, r.Sentinels, w.allHeard = true, count, s.Answered
	}
	// Another address may be that of a replica that has just been promoted. But then the Sentinels
	// would soon demote this server, so an address that lasts is its own.
	if r.Address == "" || r.Address == primary || primary != "" && s.Answered.Sub(w.named) > sentinelMemory {
		r.Address, w.named = primary, s.Answered
	}
}

// vouch reports whether a majority of the Sentinels, if there are any, still names the primary. With
// false and no error, it is too early to say.
func (w *sentinels) vouch(s *Survey, r *protocol.Record, expected bool) (bool, error) {
	count, primary, complete := w.heard(s.Answered)
	total := max(r.Sentinels, count)
	if !r.Listened && count > 0 {
		total = max(total, usualSentinels)
	}
	switch {
	case total == 0 && (complete || r.Listened && !expected || w.refusal != nil && !expected):
		return true, nil
	case w.refusal != nil:
		return false, fmt.Errorf("its Sentinels cannot be heard without the ACL right &%s: %w", protocol.HelloChannel, w.refusal)
	case count > 0 && (primary == "" || r.Address != "" && primary != r.Address && s.Info.RunID != ""):
		return false, fmt.Errorf("a Sentinel no longer names %s", r.Address)
	case 2*count > total && (complete || r.Listened):
		return true, nil
	case complete:
		return false, fmt.Errorf("%d of its %d Sentinels can be heard", count, total)
	}
	return false, nil
}
