package reentrant

import (
	"context"
	"time"
)

// askForInfo adds to a flight what tells of the server's replicas and its eviction policy.
func (n *node) askForInfo(f *flight) {
	ctx := context.Background()
	// Redis 6.2 takes one section at a time.
	f.replication = f.pipe.InfoMap(ctx, "replication")
	f.memory = f.pipe.InfoMap(ctx, "memory")
	f.server = f.pipe.InfoMap(ctx, "server")
	if n.failover != nil {
		n.askDeparted(f)
	}
}

// readInfo takes in the server's answer to askForInfo, or its refusal.
func (n *node) readInfo(f *flight) {
	s, err := n.store, f.replication.Err()
	if n.replicas.learn(f) {
		s.failedOver()
	}
	n.keepSurveying()
	if err != nil && s.config.replicas == nil {
		s.noReplInfo.Do(func() {
			s.report(func() {
				s.config.log().Warn("reentrant: INFO does not show replicas or the eviction policy, so grants will not "+
					"wait for replicas; use WithReplicas to say how many there are", "error", err)
			})
		})
	}
	memory := f.memory.Val()["Memory"]
	if policy := memory["maxmemory_policy"]; policy != "" && policy != "noeviction" {
		s.evicts.Do(func() {
			s.report(func() {
				s.config.log().Warn("reentrant: Redis may evict locks that are held; set maxmemory-policy to noeviction",
					"policy", policy, "maxmemory", memory["maxmemory"])
			})
		})
	}
}

// keepSurveying watches a primary that has replicas even while the client is idle. Otherwise the
// grace for one that vanished long ago would begin with the next caller, who would fail.
func (n *node) keepSurveying() {
	expected, _ := n.replicas.current(time.Now())
	if expected > 0 && n.store.config.replicas == nil && n.surveying.CompareAndSwap(false, true) {
		n.store.crew.Go(n.survey)
	}
}

func (n *node) survey() {
	defer n.surveying.Store(false)
	for {
		select {
		case <-n.store.crew.Stopping():
			return
		case <-time.After(infoLifetime):
		}
		f := &flight{pipe: n.rdb.Pipeline(), sent: time.Now()}
		expected, stale := n.replicas.current(f.sent)
		if expected == 0 {
			return
		}
		if !stale {
			continue // callers' flights are doing it
		}
		n.askForInfo(f)
		n.exec(context.Background(), f)
		switch err := f.replication.Err(); {
		case isClientClosed(err):
			return
		case err == nil:
			n.readInfo(f)
		}
	}
}
