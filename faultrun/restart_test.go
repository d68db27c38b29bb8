//go:build linux

package faultrun

import (
	"github.com/reentrant/reentrant/internal/faultproxy"
)

// restart lets bringBack replace the shard's primary under a holder and the witness.
func (r *run) restart(at target, bringBack func(shard)) {
	s := r.shardOf(at.group)
	r.mustSurvive(at.group, restarts)
	holder := r.holdSpare(at)
	r.allowRecovery()
	bringBack(s)
	r.arrive(at.group)
	holder.challenge(at)
}

func (r *run) restartWithData(at target) {
	r.restart(at, func(s shard) {
		// The server answers by hanging up, once it has saved.
		_ = s.primary.rdb.ShutdownSave(r.t.Context())
		must(r.t, s.primary.Restart())
	})
}

// restartWithoutData is over before a failover could begin, so the primary empties its replicas too.
func (r *run) restartWithoutData(at target) {
	r.restart(at, func(s shard) { r.restartEmpty(s.primary) })
}

func (r *run) restartShard(at target) {
	r.restart(at, func(s shard) {
		for _, n := range s.nodes() {
			n.Kill()
		}
		for _, n := range s.nodes() {
			r.restartEmpty(n)
		}
	})
}

// restartFromSnapshot brings back a past that lacks the holder, and has holders that have long left.
func (r *run) restartFromSnapshot(at target) {
	must(r.t, r.shardOf(at.group).primary.rdb.Save(r.t.Context()).Err())
	r.restart(at, func(s shard) { must(r.t, s.primary.Restart()) })
}

// restartUnheard hides the restart from the holder, so only waiting out its lease is safe.
func (r *run) restartUnheard(at target) {
	r.restart(at, func(s shard) {
		at.victim.eachProxy((*faultproxy.Proxy).BlackHole)
		r.restartEmpty(s.primary)
	})
	at.victim.eachProxy((*faultproxy.Proxy).Heal)
}

func (r *run) restartReplica(at target) {
	replica := r.shardOf(at.group).replicas[0]
	replica.Kill()
	r.arrive(at.group)
	r.restartEmpty(replica)
}
