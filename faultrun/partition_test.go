//go:build linux

package faultrun

import (
	"fmt"
	"slices"
	"time"

	"github.com/reentrant/reentrant/faultrun/history"
)

// minorityWatch is how long the minority goes on asking once it must be refused.
const minorityWatch = 2 * time.Second

// cutOff parts the victim, the newcomer, the shard's primary, some of its replicas and one Sentinel,
// if there are any, from all the rest.
func (r *run) cutOff(at target, s shard, replicas int) (heal func()) {
	side := []string{at.victim.config.Servers.From, r.newcomer.config.Servers.From}
	for _, n := range s.nodes()[:1+replicas] {
		side = append(side, n.Host())
	}
	if len(r.sentinels) > 0 {
		side = append(side, r.sentinels[at.victim.config.Worker].Host())
	}
	// A primary lists a silent replica for a minute by default. The danger begins when it stops.
	r.configure(s.primary, "repl-timeout", "3")
	r.allowRecovery()
	rejoin := r.network.Partition(r.t, side...)
	return func() {
		r.configure(s.primary, "repl-timeout", "60")
		rejoin()
	}
}

// watchMinority is for a minority whose last lease has run out. It must not hold or get any lock.
func (r *run) watchMinority(at target, holder order) {
	since := history.Now()
	time.Sleep(minorityWatch)
	if a := holder.attempt(); a.LastLive > since {
		r.violations = append(r.violations, history.Violate(history.NotTold, a))
	}
	for _, c := range []*client{at.victim, r.newcomer} {
		if r.log.GrantedSince(since, func(s history.Seat) bool { return s.Worker == c.config.Worker }) {
			r.violations = append(r.violations, history.Violation{
				Breach: history.CutOff, Name: at.group.name("*"),
				Evidence: fmt.Sprintf("to worker %d, after %.6f", c.config.Worker, since.Seconds()),
			})
		}
	}
}

// partition leaves the majority a replica to promote. The old primary goes on, unaware.
func partition(name string, replicasCutOff int) fault {
	return fault{name: name, partitions: true, inject: func(r *run, at target) {
		f := r.beginFailover(at.group)
		f.pace = partitioned
		holder := r.holdSpare(at)
		heal := r.cutOff(at, f.old, replicasCutOff)
		r.awaitPromotion(f)
		r.arrive(at.group)
		next := r.hold(at.rival, at.group.spare())
		r.watchMinority(at, holder)
		next.release()
		heal()
		holder.release()
	}}
}

// partitionShard takes a whole shard from a Cluster. Nothing can replace it, but it cannot know that.
func (r *run) partitionShard(at target) {
	s := r.shardOf(at.group)
	holder := r.holdSpare(at)
	heal := r.cutOff(at, s, r.replicas)
	r.arrive(at.group)
	holder.expectLoss()
	r.watchMinority(at, holder)
	heal()
}

// withoutPartitions returns the faults that need no network namespace.
func withoutPartitions(faults []fault) []fault {
	return slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return f.partitions })
}
