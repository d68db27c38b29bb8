//go:build linux

package faultrun

import (
	"fmt"

	"github.com/reentrant/reentrant/faultrun/history"
	"github.com/reentrant/reentrant/faultrun/worker"
)

// tangled are the names that contenders nest in opposite orders. In a cluster they are on two shards.
var tangled = []string{groups[0].name("tangled"), groups[1].name("tangled")}

func tangleLane(contender int) worker.Lane {
	return worker.Lane{Job: worker.Tangle, Names: []string{tangled[contender%2], tangled[1-contender%2]}}
}

// awaitDeadlock is for a run with no fault in progress, since a fault may break a cycle by itself.
func (r *run) awaitDeadlock() {
	r.t.Helper()
	since := history.Now()
	r.await("a deadlock is broken", func() bool { return r.log.LastDeadlock() > since })
	for i := range victims {
		r.await(fmt.Sprintf("worker %d gets a name that it nests", i), func() bool {
			return r.log.GrantedSince(since, func(s history.Seat) bool { return s.Worker == i && s.Name == tangleLane(i).Names[0] })
		})
	}
}
