package reentrant

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	replicaTimeout = 500 * time.Millisecond // for WAIT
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
	grew       time.Time // when expected last rose
	promotedAt int64     // the offset at which it took over; -1 if it never did
}

// current returns the number expected, and whether it is time to ask the server again.
func (w *replicaWatch) current(now time.Time) (expected int, stale bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.expected, w.learned.IsZero() || now.Sub(w.learned) >= infoLifetime
}

// graceOver reports whether a replica has been missing for long enough to do without it.
func (w *replicaWatch) graceOver(now time.Time) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return !w.shortSince.IsZero() && now.Sub(w.shortSince) >= replicaGrace
}

// learn takes in what a flight's INFO says of replication.
func (w *replicaWatch) learn(f *flight) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if f.sent.Before(w.learned) {
		return
	}
	w.learned = f.sent
	section := f.replication.Val()["Replication"]
	if section["role"] != "master" {
		return
	}
	present := countReplicas(section)
	if present > w.expected {
		w.grew = f.sent
	}
	// A replica that has taken over is not missing the replicas of its former primary.
	promotedAt, _ := strconv.ParseInt(section["second_repl_offset"], 10, 64)
	promoted := w.history != "" && (section["master_replid2"] == w.history || promotedAt > w.promotedAt)
	w.history, w.promotedAt = section["master_replid"], promotedAt
	if f.departed != nil {
		departed, _ := f.departed.Int()
		w.expected = max(w.expected, present+departed)
	}

	switch {
	case present >= w.expected, promoted, f.mayExpectFewer && !w.shortSince.IsZero():
		w.expected, w.shortSince = present, time.Time{}
	case w.shortSince.IsZero():
		w.shortSince = f.sent
	}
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
	return max(inStep, min(online, 1))
}

// replicasNeeded returns how many must confirm a grant, and whether a flight should ask for INFO.
func (n *node) replicasNeeded(now time.Time) (needed int, ask bool) {
	needed, ask = n.replicas.current(now)
	if fixed := n.store.config.replicas; fixed != nil {
		return *fixed, ask && !n.replicas.everLearned() // once, for the eviction policy
	}
	return needed, ask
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

// askForConfirmation adds WAIT and INFO to a flight, as far as they are needed.
func (n *node) askForConfirmation(f *flight) {
	ctx := context.Background()
	var ask bool
	if f.replicas, ask = n.replicasNeeded(f.sent); f.replicas > 0 {
		f.wait = redis.NewIntCmd(ctx, "wait", f.replicas, n.waitTimeout().Milliseconds())
		_ = f.pipe.Process(ctx, f.wait) // only queues
	}
	if ask {
		// Redis 6.2 takes one section at a time.
		f.replication, f.memory = f.pipe.InfoMap(ctx, "replication"), f.pipe.InfoMap(ctx, "memory")
		if n.failover != nil && n.store.config.replicas == nil {
			n.askDeparted(f)
		}
	}
}

// waitTimeout stays under the connection's read timeout, which would end WAIT with no answer.
func (n *node) waitTimeout() time.Duration {
	if client, ok := n.rdb.(*redis.Client); ok && client.Options().ReadTimeout > 0 {
		return max(time.Millisecond, min(replicaTimeout, client.Options().ReadTimeout/2))
	}
	return replicaTimeout
}

// confirmation reports whether the server has replicas, and why a flight's grants do not count.
func (n *node) confirmation(f *flight) (replicated bool, unconfirmed error) {
	if f.replication != nil && !n.readInfo(f) {
		return true, errReplicasChanged
	}
	needed, _ := n.replicasNeeded(f.sent)
	confirmed := 0
	if f.wait != nil {
		if err := f.wait.Err(); err != nil {
			return true, fmt.Errorf("%w: WAIT: %w", ErrNotReplicated, err)
		}
		confirmed = int(f.wait.Val())
	}
	switch {
	case confirmed >= max(needed, f.replicas):
		return needed > 0, nil
	case needed != f.replicas, n.replicas.joining(f.sent):
		return true, errReplicasChanged
	}
	return true, fmt.Errorf("%w: %d of %d replicas confirmed", ErrNotReplicated, confirmed, needed)
}

// readInfo returns false if the connection broke before the server could answer or refuse.
func (n *node) readInfo(f *flight) bool {
	var refusal redis.Error
	err := f.replication.Err()
	if err != nil && !errors.As(err, &refusal) {
		return false
	}
	if f.calls[0].Err() != nil && err != nil {
		return false // the error may be the connection's, such as a wrong password
	}
	s := n.store
	n.replicas.learn(f)
	if err != nil && s.config.replicas == nil {
		s.noReplInfo.Do(func() {
			s.report(func() {
				s.log().Warn("reentrant: INFO does not show replicas or the eviction policy, so grants will not "+
					"wait for replicas; use WithReplicas to say how many there are", "error", err)
			})
		})
	}
	memory := f.memory.Val()["Memory"]
	if policy := memory["maxmemory_policy"]; policy != "" && policy != "noeviction" {
		s.evicts.Do(func() {
			s.report(func() {
				s.log().Warn("reentrant: Redis may evict locks that are held; set maxmemory-policy to noeviction",
					"policy", policy, "maxmemory", memory["maxmemory"])
			})
		})
	}
	return true
}
