//go:build linux

package faultrun

import (
	"slices"
	"syscall"
	"time"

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
	proxy := at.victim.proxies[r.addressOf(r.shardOf(at.group).primary.Server)]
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

// migrate moves a slot and brings it back, so that every shard keeps a group.
func (r *run) migrate(at target) {
	next := groups[(slices.Index(groups, at.group)+1)%len(groups)]
	home, away := r.shardOf(at.group).primary, r.shardOf(next).primary
	moveSlot(r.t, at.group, home, away, at.length/10, func() { r.arrive(at.group) })
	r.awaitService()
	moveSlot(r.t, at.group, away, home, 0, func() {})
}
