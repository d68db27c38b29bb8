//go:build linux

package faultrun

import (
	"slices"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/reentrant/reentrant/faultrun/history"
	"github.com/reentrant/reentrant/internal/faultproxy"
)

// A target is where a fault strikes, and for how long if nothing else ends it.
type target struct {
	group                    group
	name                     string // one of the group's contended names
	victim, rival, bystander *client
	length                   time.Duration
}

func (r *run) loseReplies(at target) {
	proxy := at.victim.proxies[r.shardOf(at.group).primary.Addr]
	lose := func() {
		for range 5 {
			r.awaitClosed("a reply is lost", proxy.LoseReply(at.group.name("")).Sprung)
		}
	}
	lose()
	r.arrive(at.group)
	lose()
}

func (r *run) blackHole(at target) {
	holder := r.hold(at.victim, at.name)
	at.victim.eachProxy((*faultproxy.Proxy).BlackHole)
	r.arrive(at.group)
	holder.displace(at.rival, at.name)
	at.victim.eachProxy((*faultproxy.Proxy).Heal)
	holder.expectLoss()
}

// delay is sometimes longer than a lease, so that grants arrive after they have run out.
func (r *run) delay(at target) {
	at.victim.eachProxy(func(p *faultproxy.Proxy) { p.Delay(at.length) })
	r.arrive(at.group)
	time.Sleep(2 * at.length)
	at.victim.eachProxy((*faultproxy.Proxy).Heal)
}

// repeat does something ten times in the course of a fault. The newcomer arrives after the first.
func (r *run) repeat(at target, do func()) {
	for i := range 10 {
		if do(); i == 0 {
			r.arrive(at.group)
		}
		time.Sleep(at.length / 10)
	}
}

func (r *run) killConnections(at target) {
	r.repeat(at, func() { at.victim.eachProxy((*faultproxy.Proxy).KillConnections) })
}

func (r *run) stopHolder(at target) {
	holder := r.hold(at.victim, at.name)
	at.victim.signal(syscall.SIGSTOP)
	r.arrive(at.group)
	r.hold(at.rival, at.name).release()
	at.victim.signal(syscall.SIGCONT)
	holder.expectLoss()
}

func (r *run) killHolder(at target) {
	r.hold(at.victim, at.name)
	at.victim.kill()
	r.arrive(at.group)
	r.hold(at.rival, at.name).release()
	r.start(at.victim)
}

// passWaiter disables a waiter, lets the lock be handed to it, and waits for the line to move on.
func (r *run) passWaiter(at target, disable func()) order {
	holder := r.hold(at.rival, at.name)
	waiter := r.queue(at.victim, at.name)
	disable()
	r.arrive(at.group)
	holder.release()
	r.hold(at.rival, at.name).release()
	return waiter
}

func (r *run) stopWaiter(at target) {
	waiter := r.passWaiter(at, func() { at.victim.signal(syscall.SIGSTOP) })
	at.victim.signal(syscall.SIGCONT)
	waiter.release()
}

func (r *run) killWaiter(at target) {
	r.passWaiter(at, at.victim.kill)
	r.start(at.victim)
}

func (r *run) flushScripts(at target) {
	primary := r.shardOf(at.group).primary
	r.repeat(at, func() { must(r.t, primary.rdb.ScriptFlush(r.t.Context()).Err()) })
}

// withoutMemory runs during once the primary has evicted all that policy allows, and refuses writes.
func (r *run) withoutMemory(g group, policy string, during func()) {
	ctx, rdb := r.t.Context(), r.shardOf(g).primary.rdb
	configure := func(policy, limit string) {
		must(r.t, rdb.ConfigSet(ctx, "maxmemory-policy", policy).Err())
		must(r.t, rdb.ConfigSet(ctx, "maxmemory", limit).Err())
	}
	configure(policy, "1")
	r.await("memory is full", func() bool { return redis.IsOOMError(rdb.Set(ctx, g.name("probe"), "", time.Millisecond).Err()) })
	during()
	configure("noeviction", "0")
}

func (r *run) fillMemory(at target) {
	r.withoutMemory(at.group, "noeviction", func() {
		r.arrive(at.group)
		time.Sleep(at.length)
	})
}

// wipe records that lose destroys a shard's locks, and expects a holder to hear of it.
func (r *run) wipe(at target, lose func(shard)) {
	s := r.shardOf(at.group)
	wiped := slices.DeleteFunc(slices.Clone(groups), func(g group) bool { return !r.takesWrites(s.primary, g) })
	holder := r.hold(at.victim, at.name)
	begin := history.Now()
	lose(s)
	r.arrive(at.group)
	r.wipes = append(r.wipes, history.Wipe{Names: namesOf(wiped, group.names), Begin: begin, End: history.Now()})
	holder.expectLoss()
}

func (r *run) evict(at target) {
	r.wipe(at, func(shard) { r.withoutMemory(at.group, "allkeys-random", func() {}) })
}

func (r *run) restartWithoutData(at target) {
	r.wipe(at, func(s shard) {
		for _, n := range s.nodes() {
			n.Kill()
		}
		for _, n := range s.nodes() {
			r.restartEmpty(n)
		}
	})
}

func (r *run) restartWithData(at target) {
	primary := r.shardOf(at.group).primary
	// The server answers by hanging up, once it has saved.
	_ = primary.rdb.ShutdownSave(r.t.Context())
	must(r.t, primary.Restart())
	r.arrive(at.group)
}

func (r *run) restartReplica(at target) {
	replica := r.shardOf(at.group).replicas[0]
	replica.Kill()
	r.arrive(at.group)
	r.restartEmpty(replica)
}

// migrate moves a slot and brings it back, so that every shard keeps a group.
func (r *run) migrate(at target) {
	next := groups[(slices.Index(groups, at.group)+1)%len(groups)]
	home, away := r.shardOf(at.group).primary, r.shardOf(next).primary
	moveSlot(r.t, at.group, home, away, at.length/10, func() { r.arrive(at.group) })
	r.awaitRecovery()
	moveSlot(r.t, at.group, away, home, 0, func() {})
}
