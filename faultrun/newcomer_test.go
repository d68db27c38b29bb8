//go:build linux

package faultrun

import (
	"slices"

	"github.com/reentrant/reentrant/faultrun/worker"
)

// arrive starts a client that knows nothing of what came before. Every fault calls it once, at its
// worst moment. The newcomer asks at once for the group's names, the spare one among them.
func (r *run) arrive(g group) {
	r.newcomer.config.Lanes = slices.Concat(
		slices.Repeat([]worker.Lane{{Job: worker.Mix, Names: g.contended()}}, min(r.mixes, 2)),
		slices.Repeat([]worker.Lane{{Job: worker.Crowd, Names: []string{g.spare()}}}, r.crowds),
	)
	r.start(r.newcomer)
	r.rushToQuota()
}

// dismissNewcomer lets its calls return, and has it close its client and look for leaks.
func (r *run) dismissNewcomer() {
	r.t.Helper()
	if !r.newcomer.running() {
		r.t.Fatal("no client started in the midst of the fault")
	}
	r.newcomer.order(worker.Order{Verb: worker.Drain})
	r.awaitClosed("the newcomer's calls return", r.newcomer.drained)
	r.newcomer.exit()
}
