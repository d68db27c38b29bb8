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
	stalledLag     = 2               // seconds; a working replica reports every second
)

var errReplicasChanged = fmt.Errorf("%w: the number of replicas changed", ErrNotReplicated)

// A replicaWatch knows how many replicas must confirm a primary's writes.
//
// That is all of them, not one. In a planned failover one replica is promoted while the old primary
// still takes writes, and the other replicas would go on confirming grants that the new one lacks.
type replicaWatch struct {
	mu         sync.Mutex // guards the fields below
	expected   int
	learned    time.Time // when the newest INFO was sent
	shortSince time.Time // when fewer than expected were first seen; zero if they are all there
	promotedAt int64     // the offset at which the primary last took over
}

// current returns the number expected, and whether it is time to ask the server again.
func (w *replicaWatch) current(now time.Time) (expected int, stale bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.expected, w.learned.IsZero() || now.Sub(w.learned) >= infoLifetime
}

// learn takes in the replication section of an INFO that was sent at asked.
func (w *replicaWatch) learn(section map[string]string, asked time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if asked.Before(w.learned) {
		return
	}
	w.learned = asked
	if section["role"] != "master" {
		return
	}
	present := countReplicas(section)
	// A replica that has taken over is not missing the replicas of its former primary.
	promotedAt, _ := strconv.ParseInt(section["second_repl_offset"], 10, 64)
	promoted := promotedAt > w.promotedAt
	w.promotedAt = max(w.promotedAt, promotedAt)

	switch {
	case present >= w.expected, promoted, !w.shortSince.IsZero() && asked.Sub(w.shortSince) >= replicaGrace:
		w.expected, w.shortSince = present, time.Time{}
	case w.shortSince.IsZero():
		w.shortSince = asked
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
	case needed != f.replicas:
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
	n.replicas.learn(f.replication.Val()["Replication"], f.sent)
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
