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
	f.brief = n.failover != nil && n.replicas.inDoubt()
	if f.brief {
		n.hurrySentinel()
	}
	var ask bool
	if f.replicas, ask = n.replicasNeeded(f.sent); f.replicas > 0 {
		f.wait = redis.NewIntCmd(ctx, "wait", f.replicas, n.waitTimeout(f).Milliseconds())
		_ = f.pipe.Process(ctx, f.wait) // only queues
	}
	if ask || f.brief {
		n.askForInfo(f)
	}
}

// waitTimeout stays under the connection's read timeout, which would end WAIT with no answer.
func (n *node) waitTimeout(f *flight) time.Duration {
	if f.brief {
		return briefTimeout
	}
	if client, ok := n.rdb.(*redis.Client); ok && client.Options().ReadTimeout > 0 {
		return max(time.Millisecond, min(replicaTimeout, client.Options().ReadTimeout/2))
	}
	return replicaTimeout
}

// confirmation reports whether the server has replicas, and why a flight's grants do not count.
func (n *node) confirmation(f *flight) (replicated bool, unconfirmed error) {
	if f.replication != nil {
		// Unless the script ran, the error may be the connection's, such as a wrong password.
		var refusal redis.Error
		if err := f.replication.Err(); err != nil && (!errors.As(err, &refusal) || f.calls[0].Err() != nil) {
			return true, errReplicasChanged
		}
		n.readInfo(f)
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
	case needed != f.replicas, n.replicas.joining(f.sent), f.brief && !n.replicas.inDoubt():
		return true, errReplicasChanged
	}
	return true, fmt.Errorf("%w: %d of %d replicas confirmed", ErrNotReplicated, confirmed, needed)
}

// landUnconfirmed deals with an answered op that the replicas may lack, and returns an op to send
// again, if any.
func landUnconfirmed(o *op, err, unconfirmed error) (again *op) {
	// "Gone" counts no more than "kept": it may come from a former primary that restarted empty.
	switch granted := o.renewal || o.status == statusGranted; {
	case o.frees():
		// The caller is done, but a failover would bring the lock back for the rest of its lease.
		again = &op{
			verb: o.verb, key: o.key, subject: o.subject, parameters: o.parameters,
			retryUntil: o.retryUntil, failures: o.failures, interest: unwatched,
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
