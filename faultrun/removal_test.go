//go:build linux

package faultrun

import (
	"github.com/reentrant/reentrant/faultrun/history"
)

// remove takes a lock from under its holder while a rival waits. The holder must hear first.
func (r *run) remove(at target, remove func() error) {
	holder := r.holdSpare(at)
	next := r.queue(at.rival, at.group.spare())
	must(r.t, remove())
	r.arrive(at.group)
	next.awaitLook(0)
	holder.awaitLook(history.Now())
	next.release()
	holder.expectLoss()
}

func (r *run) flushAll(at target) {
	primary := r.shardOf(at.group).primary
	r.remove(at, func() error { return primary.rdb.FlushAll(r.t.Context()).Err() })
}

func (r *run) forceUnlock(at target) {
	r.remove(at, func() error { return r.inspector.ForceUnlock(r.t.Context(), at.group.spare()) })
}
