//go:build linux

package faultrun

import (
	"slices"
	"syscall"
	"time"

	"github.com/reentrant/reentrant/faultrun/history"
	"github.com/reentrant/reentrant/faultrun/worker"
	"github.com/reentrant/reentrant/internal/faultproxy"
	"github.com/reentrant/reentrant/internal/redistest"
)

// A pace is how soon after the new primary's first write the waiters should move.
type pace struct {
	kind   string
	target time.Duration
}

const waiterTarget = 2 * time.Second

var (
	confirmed   = pace{"with confirmed grants", waiterTarget}
	recovering  = pace{"that a recovery may follow", waiterTarget + worker.DefaultLease}
	partitioned = pace{"in a partition", recovering.target}
)

// A failover is the record of one, as the witness saw it.
type failover struct {
	*vigil
	old      shard
	promoted node
	writable history.Time // when the new primary took writes
	pace     pace
}

// beginFailover waits until the clients know of every replica: without that the lock promises nothing.
func (r *run) beginFailover(g group) *failover {
	f := &failover{old: r.shardOf(g), pace: confirmed}
	f.old.primary.AwaitReplicas(r.t, r.replicas)
	r.await("the Sentinels have seen the replicas as replicas", r.sentinelsKnowRoles)
	time.Sleep(replicaNews)
	r.awaitService()
	r.failOverAfter(time.Second)
	f.vigil = r.beginVigil(g)
	r.failovers = append(r.failovers, f)
	r.rushToQuota()
	return f
}

func (r *run) awaitPromotion(f *failover) {
	r.t.Helper()
	r.await("a replica takes writes", func() bool {
		return slices.ContainsFunc(f.old.replicas, func(n node) bool {
			f.promoted = n
			return r.takesWrites(n, f.group)
		})
	})
	f.writable = history.Now()
	r.failOverAfter(redistest.Patience)
}

// contest is for just after a promotion. The victim asks whichever server it takes for the primary,
// and the rival asks once all agree on the new one.
func (r *run) contest(f *failover, at target) {
	r.t.Helper()
	first := r.ask(at.victim, at.group.spare(), worker.DefaultLease)
	first.awaitLook(0)
	r.await("all agree on the new primary", func() bool { return r.agreed(shard{primary: f.promoted}) })
	second := r.queue(at.rival, at.group.spare())
	first.awaitLook(history.Now())
	first.release()
	second.release()
}

// confirmFailover is for a run that has recovered from a fault, which may have been a failover.
func (r *run) confirmFailover() {
	if len(r.failovers) == 0 {
		return
	}
	if f := r.failovers[len(r.failovers)-1]; f.vigil == r.vigil && r.shardOf(f.group).primary.Addr == f.old.primary.Addr {
		r.t.Error("the failover was undone: the old primary is the primary again")
	}
}

// planFailover leaves the old primary alone, and under Sentinel that takes writes for about 11 s more.
// Two clients are apt to use it: one that hears nothing from the Sentinels, and one that starts before
// they know of the promotion and has never seen the replica that left.
func (r *run) planFailover(at target) {
	f := r.beginFailover(at.group)
	if len(r.sentinels) > 0 { // a Cluster's primary stops taking writes before it hands over
		r.allowRecovery()
		f.pace = recovering
	}
	for _, s := range r.sentinels {
		at.bystander.proxies[s.Addr].BlackHole()
	}
	r.await("a failover begins", func() bool { return r.askFailover(f.old) == nil })
	r.awaitPromotion(f)

	at.victim.kill()
	r.start(at.victim)
	r.arrive(at.group)
	r.contest(f, at)
	r.await("the old primary steps down", func() bool { return !r.takesWrites(f.old.primary, at.group) })
	at.bystander.eachProxy((*faultproxy.Proxy).Heal)
}

// killPrimary brings the primary back from a snapshot at the worst moment: it has been replaced, but
// the Sentinels still send clients to it.
func (r *run) killPrimary(at target) {
	f := r.beginFailover(at.group)
	must(r.t, f.old.primary.rdb.Save(r.t.Context()).Err())
	f.old.primary.Kill()
	r.awaitPromotion(f)
	must(r.t, f.old.primary.Restart())
	r.arrive(at.group)
	r.contest(f, at)
}

// killPrimaryAhead makes the primary's last writes die with it, which on loopback they seldom would.
// One of them is a grant.
func (r *run) killPrimaryAhead(at target) {
	f := r.beginFailover(at.group)
	signalReplicas := func(sig syscall.Signal) {
		for _, n := range f.old.replicas {
			must(r.t, n.Signal(sig))
		}
	}
	signalReplicas(syscall.SIGSTOP)
	must(r.t, f.old.primary.rdb.ClientKillByFilter(r.t.Context(), "type", "replica").Err())
	doomed := r.ask(at.victim, at.group.spare(), worker.DefaultLease)
	if doomed.awaitLook(0) { // so that no renewal tells it of its loss
		at.victim.eachProxy((*faultproxy.Proxy).BlackHole)
	}
	f.old.primary.Kill()
	signalReplicas(syscall.SIGCONT)
	r.arrive(at.group)

	r.awaitPromotion(f)
	r.restartEmpty(f.old.primary)
	doomed.displace(at.rival, at.group.spare())
	at.victim.eachProxy((*faultproxy.Proxy).Heal)
	doomed.release()
}

// waitersMoved returns how long after the new primary took writes the witness's line moved again.
// A line that then stands still for longer than the target has not yet moved.
func (f *failover) waitersMoved(attempts []history.Attempt) time.Duration {
	var grants []history.Time
	for _, a := range attempts {
		if a.Name == f.group.relayed() && a.Granted > f.writable && a.Granted <= f.recovered {
			grants = append(grants, a.Granted)
		}
	}
	slices.Sort(grants)
	last := len(grants) - 1 // recovery has waited for at least one
	for last > 0 && grants[last]-grants[last-1] <= waiterTarget {
		last--
	}
	return grants[last] - f.writable
}
