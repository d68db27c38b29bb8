package reentrant

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// replicasNeeded returns how many must confirm a grant, and whether a flight should ask for INFO.
func (n *node) replicasNeeded(now time.Time) (needed int, ask bool) {
	needed, ask = n.replicas.current(now)
	if fixed := n.store.config.replicas; fixed != nil {
		return *fixed, ask && !n.replicas.everLearned() // once, for the eviction policy
	}
	return needed, ask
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

// landUnconfirmed deals with an answered op that the replicas may lack, and returns an op to send
// again, if any.
func landUnconfirmed(o *op, err, unconfirmed error) (again *op) {
	switch granted := o.grants() && (o.status == statusGranted || o.status == statusKept); {
	case o.frees():
		// The caller is done, but a failover would bring the lock back for the rest of its lease.
		again = &op{
			verb: o.verb, key: o.key, subject: o.subject, retryUntil: o.retryUntil, failures: o.failures, interest: unwatched,
		}
	case granted && errors.Is(unconfirmed, errReplicasChanged):
		o.unsure = true
		return o
	case granted:
		o.unsure, err = true, unconfirmed
	}
	o.finish(err)
	return again
}
