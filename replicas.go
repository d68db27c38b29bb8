package reentrant

import (
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	replicaTimeout = 500 * time.Millisecond // for WAIT
	briefTimeout   = 20 * time.Millisecond  // for a WAIT that is likely to be in vain
	infoLifetime   = time.Second
	replicaGrace   = 5 * time.Second // how long a replica that vanished is still expected
	joinDelay      = time.Second     // a replica is sent writes from its first report after it is listed
	stalledLag     = 2               // seconds; a working replica reports every second
)

var errReplicasChanged = fmt.Errorf("%w: the replicas are changing", ErrNotReplicated)

// A replicaWatch knows how many replicas must confirm a primary's writes.
//
// That is all of them, not one. In a planned failover one replica is promoted while the old primary
// still takes writes, and the other replicas would go on confirming grants that the new one lacks.
type replicaWatch struct {
	mu         sync.Mutex // guards the fields below
	expected   int
	learned    time.Time // when the newest INFO was sent
	shortSince time.Time // when fewer than expected were first seen; zero if they are all there
	history    string    // the primary's replication id
	failed     time.Time // when a call last failed
	grew       time.Time // when expected last rose
	promotedAt int64     // the offset at which it took over; -1 if it never did
}

// current returns the number expected, and whether it is time to ask the server again.
func (w *replicaWatch) current(now time.Time) (expected int, stale bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.expected, w.learned.IsZero() || now.Sub(w.learned) >= infoLifetime
}

// inDoubt reports whether a replica is missing, or the next flight may reach another server.
func (w *replicaWatch) inDoubt() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.shortSince.IsZero() || w.failed.After(w.learned)
}

func (w *replicaWatch) noteFailure() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failed = time.Now()
}

// graceOver reports whether a replica has been missing for long enough to do without it.
func (w *replicaWatch) graceOver(now time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.watchedLocked(now) && now.Sub(w.shortSince) >= replicaGrace
}

// watchedLocked reports whether a replica is known to have been missing all along. One that came back
// unseen, and has now been promoted, must not find its grace used up.
func (w *replicaWatch) watchedLocked(now time.Time) bool {
	return !w.shortSince.IsZero() && now.Sub(w.learned) < 3*infoLifetime
}

// learn takes in what a flight's INFO says of replication, and reports whether it is from a new primary.
func (w *replicaWatch) learn(f *flight) (promoted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	section := f.replication.Val()["Replication"]
	if f.sent.Before(w.learned) || section["role"] == "slave" {
		return false
	}
	watched, unseen := w.watchedLocked(f.sent), f.sent.Sub(w.learned)
	if w.learned = f.sent; section == nil {
		return false
	}
	present := countReplicas(section)
	if present > w.expected {
		w.grew = f.sent
	}
	if section["master_replid"] != w.history {
		// A replica that has taken over is not missing the replicas of its former primary. A primary that
		// has restarted may have been replaced meanwhile, so its grace begins again.
		promotedAt := promotionOffset(f, unseen)
		promoted = w.history != "" && promotedAt > 0 && (section["master_replid2"] == w.history || promotedAt > w.promotedAt)
		w.history, w.promotedAt, watched = section["master_replid"], promotedAt, false
	}
	if f.departed != nil {
		departed, _ := f.departed.Int()
		w.expected = max(w.expected, present+departed)
	}

	switch {
	case present >= w.expected, promoted, f.mayExpectFewer && watched:
		w.expected, w.shortSince = present, time.Time{}
	case !watched:
		w.shortSince = f.sent
	}
	return promoted
}

// promotionOffset returns the offset at which the server took over, or -1. A primary that came back
// from a snapshot within the last unseen also begins a new history at an offset. But only a replica
// has a backlog from before that, until writes push it out, or was running when we last looked.
func promotionOffset(f *flight, unseen time.Duration) int64 {
	offset, _ := strconv.ParseInt(f.replication.Item("Replication", "second_repl_offset"), 10, 64)
	backlog, _ := strconv.ParseInt(f.replication.Item("Replication", "repl_backlog_first_byte_offset"), 10, 64)
	seconds, _ := strconv.Atoi(f.server.Item("Server", "uptime_in_seconds"))
	uptime := time.Duration(seconds-1) * time.Second // it may be rounded up
	if backlog >= offset && uptime-max(0, time.Since(f.sent)) <= unseen {
		return -1
	}
	return offset
}

// countReplicas counts those in step. A stalled replica counts only if no other is left, so that it
// cannot stop the service while a primary that is cut off still waits for somebody.
func countReplicas(section map[string]string) int {
	online, inStep := 0, 0
	for i := 0; section["slave"+strconv.Itoa(i)] != ""; i++ {
		fields, _ := url.ParseQuery(strings.ReplaceAll(section["slave"+strconv.Itoa(i)], ",", "&"))
		if fields.Get("state") != "online" {
			continue
		}
		online++
		if lag, _ := strconv.Atoi(fields.Get("lag")); lag <= stalledLag {
			inStep++
		}
	}
	if section["min_slaves_good_slaves"] != "" {
		return max(inStep, 1) // min-replicas-to-write is set, which Redis 6.2 does not apply to scripts
	}
	return max(inStep, min(online, 1))
}

// joining reports whether a replica may be so new that it is listed, but is not yet sent writes.
func (w *replicaWatch) joining(now time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.grew.IsZero() && now.Sub(w.grew) < joinDelay
}

func (w *replicaWatch) everLearned() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.learned.IsZero()
}
