//go:build linux

package faultrun

import (
	"github.com/reentrant/reentrant/faultrun/history"
)

// An ordeal is a kind of fault through which a holder with the default lease keeps its lock.
type ordeal string

const (
	briefFailovers ordeal = "failovers under 5 s"
	restarts       ordeal = "restarts"
	evictions      ordeal = "evictions under volatile-*"
)

// A vigil follows the witness's lasting hold through one fault.
type vigil struct {
	group      group
	fence      int64 // of the hold, before
	fenceAfter int64
	hold       history.ID
	began      history.Time
	recovered  history.Time // 0 until then
}

type survival struct {
	*vigil
	ordeal ordeal
}

func (r *run) beginVigil(g group) *vigil {
	r.t.Helper()
	r.vigil = &vigil{group: g, fence: r.keptFence(g), began: history.Now()}
	r.vigil.hold = r.log.Latest(g.kept()).ID
	return r.vigil
}

// mustSurvive makes it a target that the witness keeps its lock through the present fault.
func (r *run) mustSurvive(g group, o ordeal) {
	r.t.Helper()
	r.survivals = append(r.survivals, survival{r.beginVigil(g), o})
}

// endVigil completes the record of the fault that the run has just recovered from, if it has one.
func (r *run) endVigil() {
	r.t.Helper()
	if v := r.vigil; v != nil {
		recovered := history.Now()
		v.fenceAfter = r.keptFence(v.group)
		if v.recovered, r.vigil = recovered, nil; !v.kept() {
			r.t.Log("the witness lost ", r.log.Get(v.hold))
		}
	}
}

// keptFence waits until Redis and the witness agree that it holds its lock, as it soon does again
// after a loss.
func (r *run) keptFence(g group) (fence int64) {
	r.t.Helper()
	since := history.Now()
	r.await("the witness holds "+g.kept(), func() bool {
		fence = r.inspect(g.kept()).Fence
		latest := r.log.Latest(g.kept())
		return latest.Fence == fence && latest.LastLive > since
	})
	return fence
}

func (v *vigil) kept() bool { return v.fenceAfter == v.fence }
